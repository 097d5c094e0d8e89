"""A run, its setup and its pairs, and the short form in which the history lists them."""
