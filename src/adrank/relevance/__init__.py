"""How well an ad matches a query or a page, as a probability that was learned from graded pairs."""
