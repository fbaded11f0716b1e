"""Advertisers, their campaigns and their ads."""
