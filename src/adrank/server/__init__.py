"""The ad server: HTTP routes, the console, worker processes and model deployment."""
