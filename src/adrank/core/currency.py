"""The currency of a ledger, and rounding to its minor unit."""

import msgspec
from msgspec import Struct

from adrank.core.errors import InputError
from adrank.core.money import MICROS


class Currency(Struct, frozen=True):
    code: str
    decimals: int  # of its minor unit: 2 for cents, and 0 for yen

    @staticmethod
    def from_code(code: str) -> Currency:
        import iso4217

        try:
            listed = iso4217.Currency(code.strip().upper())
        except ValueError:
            listed = None
        if listed is None or listed.exponent is None:
            raise InputError(f"The currency {code!r} is not known. Give an ISO 4217 code, such as EUR.")
        return Currency(listed.code, listed.exponent)

    def encoded(self) -> str:
        return msgspec.json.encode(self).decode()

    def rounded(self, micros: int) -> int:
        """Returns the nearest whole number of minor units, in micros. A half goes up."""
        unit = MICROS // 10**self.decimals
        return (micros + unit // 2) // unit * unit


DEFAULT_CURRENCY = Currency("USD", 2)
