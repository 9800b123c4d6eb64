"""From the keywords of `run` to a checked plan with a name."""
