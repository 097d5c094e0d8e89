"""Whole output tensors: their figures, and how far apart two are. Only this part of `engine` needs NumPy."""
