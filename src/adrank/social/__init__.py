"""Social advertising: who spreads what in a network, and whom to target (Dave, section 4)."""
