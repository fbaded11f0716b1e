"""Money is whole millionths of the currency's main unit."""

from decimal import ROUND_CEILING, Decimal
from functools import lru_cache

MICROS = 1_000_000
NO_MONEY = -1
# A limit that no spend reaches, with room to subtract from it.
UNLIMITED = 2**62
# In the main unit.
MAX_MONEY = 1_000_000_000


def to_micros(amount: float) -> int:
    return round(amount * MICROS)


def from_micros(micros: int | None) -> float | None:
    """Returns an amount in the main unit, or None where there is none."""
    return None if micros is None or micros == NO_MONEY else micros / MICROS


@lru_cache(256)
def floor_to_micros(floor: float) -> int:
    """A floor is never rounded down. Noise beyond the ninth decimal, as in 0.1 + 0.2, is not an amount."""
    return int((Decimal(f"{floor:.9f}") * MICROS).to_integral_value(ROUND_CEILING))
