"""A typed frame to the arrays that a model sees."""
