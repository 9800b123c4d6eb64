"""Helpers that the rest of the project shares. None of them is public."""
