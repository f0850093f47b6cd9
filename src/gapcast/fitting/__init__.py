"""Fitting as a function from a problem to a result."""
