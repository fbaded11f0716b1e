"""A worker's view of budgets and frequency caps. It shapes the auction; the ledger has the last word."""

from typing import NamedTuple

import numpy as np

from adrank.billing.spending import OWN
from adrank.core.calendar import Calendar, Day
from adrank.core.keys import KeyIndex, keys_of, mix
from adrank.core.money import NO_MONEY
from adrank.io.database.connection import Database

UNLIMITED = 2**62
# A campaign may run this share of its daily budget ahead of the clock, entering ever fewer auctions.
HEADROOM = 0.1


class News(NamedTuple):
    seq: int
    generation: int
    day: Day
    whole: bool  # whether it replaces all that was known
    budgets: list[tuple[str, int | None, int | None]]
    spent: list[tuple[str, str, int]]
    capped: list[tuple[int, str, int, str]]


class Purses:
    """Campaigns are numbered as they become known. The arrays have a last element for all the others."""

    def __init__(self, calendar: Calendar) -> None:
        self.calendar, self.seq, self.generation, self.day = calendar, -1, 0, Day("", 0, 0)
        self.version = 0  # counts the changes to what campaigns have left
        self._forget()

    def _forget(self) -> None:
        self.campaigns, self.limited = KeyIndex.empty(), False
        self.budgets, self.spent = np.full((1, 2), UNLIMITED), np.zeros((1, 2), np.int64)  # today, and in all
        self.capped: dict[int, dict[str, int]] = {}  # by viewer and ad, where a cap was reached

    def fetch(self, database: Database, now: float) -> News | None:
        (seq, generation), day = database.counters(), self.calendar.day(now)
        whole = (generation, day) != (self.generation, self.day)
        if seq == self.seq and not whole:
            return None
        after = -1 if whole else self.seq
        return News(
            *(seq, generation, day, whole),
            database.run("SELECT campaign, daily, total FROM budgets WHERE seq > ?", after),
            database.run(
                "SELECT campaign, day, amount FROM spent WHERE seq > ? AND day IN ('', ?)", after, day.name
            ),
            database.run("SELECT viewer, ad, count, day FROM views WHERE count >= cap AND seq > ?", after),
        )

    def apply(self, news: News) -> None:
        self.seq, self.generation, self.day = news[:3]
        if news.whole:
            self._forget()
        for viewer, ad, count, day in news.capped:
            if day == self.day.name:
                self.capped.setdefault(viewer, {})[ad] = count
        if news.budgets:
            numbers = self._numbers([row[0] for row in news.budgets])
            self.budgets[numbers] = [
                [UNLIMITED if limit is None else limit for limit in row[1:]] for row in news.budgets
            ]
            self.limited = True
        if news.spent:
            campaigns, days, amounts = zip(*news.spent, strict=True)
            numbers = self._numbers(list(campaigns))
            self.spent[numbers, [int(not day) for day in days]] = amounts
        self.version += bool(news.whole or news.budgets or news.spent)

    def _numbers(self, campaigns: list[str]) -> np.ndarray:
        keys = keys_of(name.removeprefix(OWN) for name in campaigns)
        keys = np.where([name.startswith(OWN) for name in campaigns], mix(keys, keys), keys)
        numbers = self.campaigns.find(keys)
        if numbers.min() < 0:
            self.campaigns, numbers = self.campaigns.extended(keys)
            added = (0, len(self.campaigns) + 1 - len(self.spent)), (0, 0)
            self.budgets, self.spent = np.pad(self.budgets, added, "edge"), np.pad(self.spent, added)
        return numbers

    def chances(self, now: float) -> np.ndarray:
        """Of entering an auction. A campaign that has spent nothing today always enters."""
        daily, spent = self.budgets[:, 0].astype(float), self.spent[:, 0]
        due = daily * (now - self.day.start) / (self.day.end - self.day.start)
        return np.clip(1 - (spent - due) / np.maximum(HEADROOM * daily, 1), 0, 1)

    def limits(self, chances: np.ndarray | None) -> np.ndarray:
        """The most that each campaign's ads may bid."""
        left = np.minimum(self.budgets[:, 0] - self.spent[:, 0], self.budgets[:, 1] - self.spent[:, 1])
        return np.where((left > 0) & (chances is None or chances > 0), left, NO_MONEY)
