"""A fitted predictor in NumPy: the one prediction path of the built-in models."""
