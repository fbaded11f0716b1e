"""Who spreads what in a social network, and whom to target (Dave, section 4)."""
