"""What the paper proves, evaluated on a run."""
