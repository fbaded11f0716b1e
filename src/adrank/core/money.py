"""Money is whole millionths of the currency's main unit."""

MICROS = 1_000_000
NO_MONEY = -1
# In the main unit.
MAX_MONEY = 1_000_000_000
