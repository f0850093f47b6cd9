"""The kernel model: candidates that each learn a kernel and descend in it, for a blend to weigh."""
