"""Pages that stand alone: each carries its own style and script, and asks nothing of a network."""
