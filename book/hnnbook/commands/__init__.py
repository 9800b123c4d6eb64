"""The commands of `python -m hnnbook`, a module for each."""
