"""A synthetic market with known click rates."""
