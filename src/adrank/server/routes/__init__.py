"""The HTTP routes, a file for each subject. `server/app.py` puts them together."""
