"""Hyperbolic classifiers that learn their own curvature."""
