"""Data sources, the views taken of them, and batching."""
