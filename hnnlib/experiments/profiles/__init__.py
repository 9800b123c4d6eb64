"""Whole experiments as grids of runs, with the source of every hyper-parameter."""
