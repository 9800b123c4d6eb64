"""Speed and memory, as ratios of pairs that are measured side by side."""
