"""Ranked, priced ads from an ad inventory and click logs."""
