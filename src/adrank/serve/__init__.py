"""The ad server."""
