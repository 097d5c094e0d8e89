"""Build a model and measure it, behind one protocol."""
