"""Reads a click log of any length as shards of whole requests."""
