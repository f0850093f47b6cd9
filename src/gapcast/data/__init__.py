"""Files to arrays, and arrays to the inputs that a model sees."""
