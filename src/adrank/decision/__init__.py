"""Decides requests: parse, retrieve, filter, predict, bid, auction, record."""
