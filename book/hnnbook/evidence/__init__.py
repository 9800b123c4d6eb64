"""What chapters share: obtaining runs, comparing their arms, and judging claims."""
