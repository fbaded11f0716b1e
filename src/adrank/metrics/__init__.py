"""Measures how good predicted click rates are, and how sure those measures are."""
