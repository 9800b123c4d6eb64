"""Check the keywords of `run`, fill in their defaults, and work out the run's id."""
