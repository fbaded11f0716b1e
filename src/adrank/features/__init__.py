"""One file for each feature group."""
