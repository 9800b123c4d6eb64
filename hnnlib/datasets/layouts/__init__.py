"""The large published image sets, in the folders and list files that they come in."""
