"""Folds, intervals and stopping: the test loss from runs that leave rows out."""
