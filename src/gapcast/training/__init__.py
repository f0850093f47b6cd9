"""A problem and a trainer give a stream of stages."""
