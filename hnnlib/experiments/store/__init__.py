"""Write and read what a run leaves on disk: its record, its checkpoint and its model."""
