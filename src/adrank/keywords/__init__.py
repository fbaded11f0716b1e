"""Keyword extraction: finding the phrases that a page is about (Dave, section 3)."""
