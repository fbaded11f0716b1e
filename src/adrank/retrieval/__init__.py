"""Finding the candidates of a request."""
