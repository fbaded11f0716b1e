"""Advertisers, their keys, products, campaigns and ads."""
