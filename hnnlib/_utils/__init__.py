"""What `nn`, `optim` and `measure` share. None of it is public."""
