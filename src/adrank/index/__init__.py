"""The search indexes that find a request's candidates."""
