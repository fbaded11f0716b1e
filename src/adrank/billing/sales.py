"""Keeps orders and users' clicks in the ledger, and the totals equal to what the orders come to."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import Row, select

from adrank.billing.events import (
    ACCEPTED,
    DUPLICATE,
    LATE_SECONDS,
    AnyEvent,
    Event,
    Owners,
    Purchase,
    PurchasedItem,
    Refund,
    RefundedItem,
    Result,
)
from adrank.billing.orders import Conversion, Line, Order, Sale, UserClick
from adrank.catalog.products import find_products
from adrank.core.calendar import HOUR
from adrank.io.database.connection import KEYS, Reader, Transaction
from adrank.io.database.schema import orders, user_clicks

# A purchase may be dated this far ahead, for clocks that differ.
EARLY_SECONDS = HOUR
MAX_REFUNDS = 1_000
_ORDERS = select(orders).where(orders.c.order_id.in_(KEYS))
_ORDERS_OF_USERS = select(orders).where(orders.c.viewer.in_(KEYS), orders.c.viewer.is_not(None))
_CLICKS_OF_USERS = select(user_clicks).where(user_clicks.c.viewer.in_(KEYS))
_decode = msgspec.json.Decoder(Order).decode


@dataclass
class StoredOrder:
    order: Order = field(default_factory=Order)
    viewer: int | None = None
    time: float | None = None  # None until its purchase has come

    @staticmethod
    def from_row(row: Row) -> StoredOrder:
        return StoredOrder(_decode(row.fields), row.viewer, row.time)


def orders_of(reader: Reader, viewers: Collection[int]) -> dict[str, StoredOrder]:
    return {row.order_id: StoredOrder.from_row(row) for row in reader.rows_among(_ORDERS_OF_USERS, viewers)}


def clicks_of(reader: Reader, viewers: Collection[int]) -> dict[int, list[UserClick]]:
    clicks = defaultdict(list)
    for row in reader.rows_among(_CLICKS_OF_USERS, viewers):
        clicks[row.viewer].append(UserClick(row.time, row.decision, row.position, Owners.from_row(row)))
    return clicks


class SalesBook:
    """Takes the clicks, purchases, refunds and conversions of one transaction, in any order."""

    def __init__(self, transaction: Transaction, window: float, events: Collection[AnyEvent] = ()) -> None:
        """`window` is how long after a click a purchase is attributed to it. `events` are those to come."""
        self._transaction = transaction
        self._window = window
        order_ids = {event.order for event in events} - {""}
        self._orders: dict[str, StoredOrder] = defaultdict(StoredOrder)
        # What each order that is loaded had come to.
        self._booked: dict[str, list[Sale]] = defaultdict(list)
        self._load(
            {row.order_id: StoredOrder.from_row(row) for row in transaction.rows_among(_ORDERS, order_ids)}
        )
        items = [item for event in events if not isinstance(event, Event) for item in event.items or ()]
        self._products = find_products(transaction, {item.item for item in items})
        self._changed: set[str] = set()
        self._purchased: set[str] = set()
        self._new_clicks: list[dict[str, object]] = []
        # The users whose clicks have changed.
        self._clickers: set[int] = set()

    def _load(self, found: dict[str, StoredOrder]) -> None:
        for order_id in found.keys() - self._orders.keys():
            self._orders[order_id] = found[order_id]
            self._booked[order_id] = list(found[order_id].order.sales())

    def add_click(self, viewer: int, click: UserClick) -> None:
        row = {"viewer": viewer, "time": click.time, "decision": click.decision, "position": click.position}
        self._new_clicks.append(row | click.owners._asdict())
        self._clickers.add(viewer)

    def remove_click(self, decision: bytes, position: int) -> None:
        removal = user_clicks.delete().filter_by(decision=decision, position=position)
        self._clickers.update(
            viewer for (viewer,) in self._transaction.rows(removal.returning(user_clicks.c.viewer))
        )

    def add_conversion(self, order_id: str, conversion: Conversion) -> None:
        self._orders[order_id].order.conversions.append(conversion)
        self._changed.add(order_id)

    def add_purchase(self, purchase: Purchase) -> Result:
        stored = self._orders[purchase.order]
        if stored.time is not None:
            return DUPLICATE
        if purchase.time < purchase.received - LATE_SECONDS:
            return Result("rejected", "expired")
        if purchase.time > purchase.received + EARLY_SECONDS:
            return Result("rejected", "future")
        stored.time = purchase.time
        stored.viewer = purchase.viewer or None
        stored.order.lines = list(map(self._line, purchase.items))
        self._changed.add(purchase.order)
        self._purchased.add(purchase.order)
        return ACCEPTED

    def _line(self, item: PurchasedItem) -> Line:
        product = self._products.get(item.item)
        advertiser = (product.advertiser if product else "") or item.advertiser
        return Line(
            item=item.item,
            product=product.id if product else item.item,
            advertiser=advertiser or item.likely_advertiser,
            quantity=item.quantity,
            price=item.price,
            is_guess=not advertiser,
        )

    def add_refund(self, refund: Refund) -> Result:
        refunds = self._orders[refund.order].order.refunds
        if refund.id in refunds:
            return DUPLICATE
        if len(refunds) >= MAX_REFUNDS:
            return Result("rejected", "too_many")
        refunds[refund.id] = refund.items and list(map(self._with_product, refund.items))
        self._changed.add(refund.order)
        return ACCEPTED

    def _with_product(self, item: RefundedItem) -> RefundedItem:
        product = self._products.get(item.item)
        return item._replace(product=product.id if product else item.item)

    def _needs_attribution(self, order_id: str, viewer: int | None) -> bool:
        return order_id in self._purchased or viewer in self._clickers

    def write(self) -> list[Sale]:
        """Attributes anew each order that may have changed, and returns what that adds to the totals."""
        transaction = self._transaction
        transaction.insert(user_clicks, self._new_clicks)
        self._load(orders_of(transaction, self._clickers))
        clicks = clicks_of(transaction, {stored.viewer for stored in self._orders.values() if stored.viewer})
        rows = []
        sales: list[Sale] = []
        for order_id, stored in self._orders.items():
            before = [line.click for line in stored.order.lines]
            if stored.time is not None and self._needs_attribution(order_id, stored.viewer):
                stored.order.attribute(clicks.get(stored.viewer or 0, []), stored.time, self._window)
            if order_id in self._changed or before != [line.click for line in stored.order.lines]:
                fields = msgspec.json.encode(stored.order)
                rows.append(
                    {"order_id": order_id, "viewer": stored.viewer, "time": stored.time, "fields": fields}
                )
                sales += [*map(Sale.reversed, self._booked[order_id]), *stored.order.sales()]
        transaction.upsert(orders, rows)
        return sales
