"""Reads the words and numbers with which shops say whether a product can be sold."""

import re
from functools import lru_cache

from adrank.io.schema import plain_name

IN_STOCK = "in_stock"
OUT_OF_STOCK = "out_of_stock"
# In these columns, "yes" means that there is none.
_INVERTED_COLUMNS = ("out_of_stock", "sold_out")
# Any table may give the stock in one of these.
STOCK_COLUMNS = (
    *("availability", "available", "in_stock", "instock", "is_in_stock", "stock_status"),
    *("stock", "stock_quantity", "inventory", "inventory_quantity", "quantity"),
    *_INVERTED_COLUMNS,
)
_SELLABLE = (
    "instock available availablefororder preorder presale backorder onbackorder buildtoorder madetoorder "
    "limited limitedavailability limitedstock lowstock onlineonly"
)
_NOT_SELLABLE = "outofstock notinstock soldout unavailable notavailable discontinued instoreonly"
_WORDS = dict.fromkeys(_SELLABLE.split(), True) | dict.fromkeys(_NOT_SELLABLE.split(), False)
_ANSWERS = dict.fromkeys(["true", "yes", "y"], True) | dict.fromkeys(["false", "no", "n"], False)
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?")
_SCHEMA_ORG = re.compile(r"^https?://schema\.org/")


@lru_cache(2**12)
def can_be_sold(value: str | float, column: str = "availability") -> bool | None:
    """Returns what a cell of one of STOCK_COLUMNS says, or None if it is not understood."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value.replace(",", "."))
    if isinstance(value, str):
        word = plain_name(_SCHEMA_ORG.sub("", value)).replace("_", "")
        if word not in _ANSWERS:
            return _WORDS.get(word)
        is_yes = _ANSWERS[word]
    else:
        is_yes = value > 0
    return is_yes != (column in _INVERTED_COLUMNS)


def is_sold_out(column: str, value: str | float) -> bool:
    return can_be_sold(value, column) is False
