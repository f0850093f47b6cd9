"""Many fits at once: sweeps, and the paper's experiments and claims measured again."""
