"""Reads and writes users' files, and connects to the database."""
