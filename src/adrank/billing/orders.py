"""An order, and which clicks its items are attributed to. The result is the same however events arrive.

The ledger stores an `Order` as JSON, so its fields are part of the ledger's format.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from adrank.billing.events import Owners, RefundedItem
from adrank.catalog.ids import STAND_IN


class UserClick(NamedTuple):
    """A billed click of a known user. A later one sorts later."""

    time: float
    decision: bytes
    position: int
    owners: Owners


class Line(Struct, omit_defaults=True):
    item: str  # the id that the purchase gave, which may be a variant's
    product: str
    advertiser: str  # "" if it is not known
    quantity: float
    price: int  # of one
    # Whether `advertiser` is only that of some ad for the product, which others may sell too.
    is_guess: bool = False
    click: UserClick | None = None  # that it is attributed to

    def is_advertised_by(self, click: UserClick) -> bool:
        """Says whether a click was on an ad for this product. Another advertiser's may only share its id."""
        owners = click.owners
        has_no_advertiser = owners.advertiser.startswith(STAND_IN)
        has_its_advertiser = has_no_advertiser or self.advertiser in ("", owners.advertiser)
        if owners.product:
            return owners.product in (self.product, self.item) and (has_its_advertiser or self.is_guess)
        # In a table without `ad_id`, an ad's id is its product's.
        return owners.ad in (self.product, self.item) and has_its_advertiser


class Conversion(Struct):
    """A sale that was reported with a token."""

    owners: Owners
    value: int


class Sale(NamedTuple):
    """What an order adds to the totals."""

    owners: Owners
    orders: int = 0
    sales: int = 0
    halo_sales: int = 0

    def reversed(self) -> Sale:
        return Sale(self.owners, -self.orders, -self.sales, -self.halo_sales)


class Order(Struct, omit_defaults=True):
    """All that has been sent about one order. Its refunds and conversions may come before its purchase."""

    lines: list[Line] = []
    refunds: dict[str, list[RefundedItem] | None] = {}  # by id; None gives back all of the order
    conversions: list[Conversion] = []

    def attribute(self, clicks: Sequence[UserClick], time: float, window: float) -> None:
        """Gives each line to the last click on its product, or else on its advertiser, before `time`."""
        # A time in whole seconds may have been rounded down to just before its click.
        is_whole = float(time).is_integer()
        in_window = [
            click
            for click in clicks
            if time - window <= click.time and (click.time < time + 1 if is_whole else click.time <= time)
        ]
        by_name = defaultdict(list)
        last_by_advertiser = {}
        for click in sorted(in_window):
            by_name[click.owners.product or click.owners.ad].append(click)
            last_by_advertiser[click.owners.advertiser] = click
        for line in self.lines:
            on_product = filter(line.is_advertised_by, by_name[line.product] + by_name[line.item])
            line.click = max(on_product, default=last_by_advertiser.get(line.advertiser))

    def replaces(self, conversion: Conversion) -> bool:
        advertiser = conversion.owners.advertiser
        return any(line.click and line.click.owners.advertiser == advertiser for line in self.lines)

    def sales(self) -> Iterator[Sale]:
        """An order counts once for each click that sold its own product."""
        counted = set()
        for line, quantity in zip(self.lines, self._kept_quantities(), strict=True):
            if line.click is None:
                continue
            amount = round(quantity * line.price)
            if line.is_advertised_by(line.click):
                yield Sale(line.click.owners, orders=line.click not in counted, sales=amount)
                counted.add(line.click)
            else:
                yield Sale(line.click.owners, halo_sales=amount)
        for conversion in self.conversions:
            if not self.replaces(conversion):
                value = 0 if self._is_all_refunded else conversion.value
                yield Sale(conversion.owners, orders=1, sales=value)

    @property
    def _is_all_refunded(self) -> bool:
        return None in self.refunds.values()

    def _kept_quantities(self) -> list[float]:
        """A refund comes off the lines with its very id. If there is none, it comes off its product's."""
        if self._is_all_refunded:
            return [0.0] * len(self.lines)
        kept = [line.quantity for line in self.lines]
        by_item = defaultdict(list)
        by_product = defaultdict(list)
        for number, line in enumerate(self.lines):
            by_item[line.item].append(number)
            by_product[line.product].append(number)
        refunded = [item for _, items in sorted(self.refunds.items()) for item in items or ()]
        for item in sorted(refunded, key=lambda item: item.item not in by_item):
            quantity = item.quantity
            for number in by_item.get(item.item) or by_product[item.product]:
                taken = min(kept[number], quantity)
                kept[number] -= taken
                quantity -= taken
        return kept
