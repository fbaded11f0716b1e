"""The saved thing: rank(), predict() and its file format."""
