"""Simulates a market whose true click rates are known, for demos, tests and benchmarks."""
