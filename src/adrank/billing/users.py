"""What the ledger holds about one user, who is known there by a keyed hash."""

from typing import Any

from adrank.billing.limits import repeat_key
from adrank.billing.sales import clicks_of, orders_of
from adrank.core.calendar import iso_time
from adrank.core.money import MICROS
from adrank.io.database.connection import KEYS, Reader, Transaction
from adrank.io.database.schema import orders, tallies, user_clicks, views


def data_of(reader: Reader, viewer: int) -> dict[str, list[dict[str, Any]]]:
    clicks = [
        {"time": iso_time(click.time), "ad_id": click.owners.ad, "product_id": click.owners.product or None}
        for click in sorted(clicks_of(reader, [viewer])[viewer])
    ]
    purchases = [
        {
            "order_id": order_id,
            "time": iso_time(stored.time or 0),
            "items": [
                {"product_id": line.item, "quantity": line.quantity, "price": line.price / MICROS}
                for line in stored.order.lines
            ],
        }
        for order_id, stored in sorted(orders_of(reader, [viewer]).items())
    ]
    return {"clicks": clicks, "purchases": purchases}


def forget(transaction: Transaction, viewer: int) -> None:
    """The user's orders stay, with the sales that they were credited as, but without the user."""
    keys = {repeat_key(viewer, click.owners.ad) for click in clicks_of(transaction, [viewer])[viewer]}
    transaction.run_among(tallies.delete().where(tallies.c.key.in_(KEYS)), keys)
    transaction.run(user_clicks.delete().filter_by(viewer=viewer))
    transaction.run(views.delete().filter_by(viewer=viewer))
    transaction.run(orders.update().filter_by(viewer=viewer).values(viewer=None))
