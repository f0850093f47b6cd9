"""What Φ is: models that give outputs and gradients for a batch of runs."""
