"""Tells other workers, through the ledger, what this one has reserved, and takes in what they have."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Row

from adrank.billing.events import Ticket
from adrank.billing.upkeep import RESERVATION_SECONDS
from adrank.catalog.ids import CampaignId, keys_of_campaigns
from adrank.core.errors import Unavailable
from adrank.core.keys import KEY, as_signed, keys_of
from adrank.index.delivery import Accounts
from adrank.index.reserving import fade, set_reserved_elsewhere
from adrank.io.database.connection import Database
from adrank.io.database.schema import reservations

RETRY_SECONDS = 0.5


class SharedReservations:
    """`issuer` is this worker's number, which is drawn at random."""

    def __init__(self, accounts: Accounts, database: Database, issuer: int) -> None:
        self._accounts = accounts
        self._database = database
        self._issuer = issuer
        # By the name of a table of accounts, the keys that the others have yet to be told of.
        self._unshared: dict[str, set[int]] = defaultdict(set)
        self._has_unshared = asyncio.Event()
        # By table and key, each other worker's latest row.
        self._others: dict[tuple[str, int], dict[int, Row]] = defaultdict(dict)
        self._forgotten_at = 0.0

    def add(self, campaigns: np.ndarray, advertisers: np.ndarray, amounts: np.ndarray, now: float) -> None:
        for table, keys in (("campaigns", campaigns), ("advertisers", advertisers)):
            if len(large := self._accounts.reserve(table, keys, amounts, now)):
                self._unshared[table].update(large.tolist())
                self._has_unshared.set()

    def release(self, clicked: list[Ticket], now: float) -> None:
        """Takes back what is still reserved for tokens whose click has come."""
        campaigns = keys_of_campaigns(
            [CampaignId.from_names(ticket.advertiser, ticket.campaign) for ticket in clicked]
        )
        amounts = [-ticket.price * ticket.ctr * fade(now - ticket.time) for ticket in clicked]
        self.add(campaigns, keys_of(ticket.advertiser for ticket in clicked), np.array(amounts), now)

    async def share(self) -> None:
        """Waits until there is something to tell, and tells it."""
        await self._has_unshared.wait()
        self._has_unshared.clear()
        unshared = self._unshared
        self._unshared = defaultdict(set)
        rows = []
        for table in unshared:
            keys = np.fromiter(unshared[table], KEY)
            amounts, times = (
                self._accounts.tables[table].get(keys, field) for field in ("reserved_here", "reserved_at")
            )
            for key, amount, time in zip(keys.tolist(), amounts.tolist(), times.tolist(), strict=True):
                rows.append({"kind": table, "subject": as_signed(key), "amount": amount, "time": time})
        try:
            await asyncio.to_thread(self._write, rows)
        except Unavailable:
            for table in unshared:
                self._unshared[table] |= unshared[table]
            self._has_unshared.set()
            await asyncio.sleep(RETRY_SECONDS)
            raise

    def _write(self, rows: list[dict[str, object]]) -> None:
        with self._database.writing() as transaction:
            transaction.upsert(
                reservations, [row | {"issuer": self._issuer, "seq": transaction.seq} for row in rows]
            )

    def follow(self, rows: Sequence[Row], now: float) -> None:
        """Takes in rows of the ledger's table."""
        changed: dict[str, set[int]] = defaultdict(set)
        for row in rows:
            if row.issuer != self._issuer:
                key = row.subject % 2**64
                self._others[row.kind, key][row.issuer] = row
                changed[row.kind].add(key)
        for table, keys in changed.items():
            amounts = [
                sum(row.amount * fade(now - row.time) for row in self._others[table, key].values())
                for key in keys
            ]
            records = self._accounts.tables[table].records
            set_reserved_elsewhere(records, np.fromiter(keys, KEY), np.array(amounts), float(now))
        if now > self._forgotten_at + RESERVATION_SECONDS:
            self._forget_before(now - RESERVATION_SECONDS)
            self._forgotten_at = now

    def _forget_before(self, moment: float) -> None:
        for subject, by_issuer in list(self._others.items()):
            self._others[subject] = {issuer: row for issuer, row in by_issuer.items() if row.time >= moment}
            if not self._others[subject]:
                del self._others[subject]
