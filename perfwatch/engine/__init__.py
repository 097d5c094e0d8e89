"""The typed model: what a run observed, and the layers and costs derived from it."""
