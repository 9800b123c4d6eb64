"""Baselines. Each supplies batches and a loss to the one training loop."""
