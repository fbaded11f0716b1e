"""Measures models and policies: evaluate, compare, what-if and experiments."""
