"""Load a plan's data, build its model, and train it. Start with `loop`."""
