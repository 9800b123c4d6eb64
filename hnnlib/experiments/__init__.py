"""Settings, the training loop, run records and executors."""
