"""Each user's latest clicks and skips, or latest queries, and how much of them an ad shares."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KeyIndex, table_size
from adrank.core.prefetch import prefetch
from adrank.core.ragged import INDEX, Sparse, group_by, offsets_of, owners_of

KEPT_CLICKS = 64
KEPT_SKIPS = 128
_FREE = np.uint32(2**32 - 1)


class UserHistory(Struct):
    """An item is an ad or a query, and a step is one time that a user met an item."""

    users: KeyIndex
    items: KeyIndex
    steps: Sparse  # for each user, items with their clicks, oldest first
    expected: np.ndarray  # for each step

    @staticmethod
    def empty() -> UserHistory:
        return UserHistory(KeyIndex.empty(), KeyIndex.empty(), Sparse.empty(0), np.empty(0, np.float32))

    def extended(
        self, user_keys: np.ndarray, item_keys: np.ndarray, clicks: np.ndarray, expected: np.ndarray
    ) -> tuple[UserHistory, np.ndarray]:
        """Adds steps. Also returns, for each item that is new, one of the given steps that has it."""
        known = np.flatnonzero((user_keys > 0) & (item_keys > 0))
        users, user = self.users.extended(user_keys[known])
        items, item = self.items.extended(item_keys[known])
        example = np.zeros(len(items), np.int64)
        example[item] = known

        all_users = np.append(owners_of(self.steps.offsets), user.astype(INDEX))
        all_items = np.append(self.steps.columns, item.astype(INDEX))
        all_clicks = np.append(self.steps.values, clicks[known].astype(np.float32))
        all_expected = np.append(self.expected, expected[known].astype(np.float32))
        offsets, order = group_by(all_users, len(users))
        lengths, kept = _latest(offsets, order, all_clicks)
        steps = Sparse(offsets_of(lengths), all_items[kept], all_clicks[kept])
        return UserHistory(users, items, steps, all_expected[kept]), example[len(self.items) :]


@kernel
def _latest(offsets: np.ndarray, order: np.ndarray, clicks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns how many steps each user keeps, and those steps."""
    lengths = np.zeros(len(offsets) - 1, np.int64)
    kept = np.empty_like(order)
    free = len(order)
    for user in range(len(lengths) - 1, -1, -1):
        clicked = skipped = 0
        for i in range(signed(offsets[user + 1]) - 1, signed(offsets[user]) - 1, -1):
            is_click = clicks[order[i]] > 0
            clicked += is_click
            skipped += not is_click
            if clicked <= KEPT_CLICKS if is_click else skipped <= KEPT_SKIPS:
                free -= 1
                kept[free] = order[i]
                lengths[user] += 1
    return lengths, kept[free:]


class Surpluses(NamedTuple):
    """What `add_affinities` knows of the past."""

    steps: Sparse  # for each user, items with the clicks beyond those expected
    expected: np.ndarray  # for each step
    items: Sparse  # each item's values, such as its words
    field_of: np.ndarray  # for each value, the column that it adds to or -1; empty if all add to the first


@kernel
def add_affinities(
    past: Surpluses, offsets: np.ndarray, users: np.ndarray, ad_rows: np.ndarray, ads: Sparse, out: np.ndarray
) -> None:
    """Adds, for each value of an ad, the user's surplus of clicks on it over (expected clicks + 1)."""
    steps, expected, items, field_of = past
    values = np.empty(0, np.uint32)
    sums = np.empty((0, 2), np.float32)
    for request, user in enumerate(users):
        if user < 0:
            continue
        rows = range(offsets[request], offsets[request + 1])
        history = range(steps.offsets[user], steps.offsets[user + 1])
        past_values = ad_values = 0
        for step in history:
            item = steps.columns[step]
            past_values += signed(items.offsets[item + 1] - items.offsets[item])
            prefetch(items.columns, items.offsets[item])
            prefetch(items.values, items.offsets[item])
        for row in rows:
            ad_values += signed(ads.offsets[ad_rows[row] + 1] - ads.offsets[ad_rows[row]])

        # The hash table holds whichever values are fewer, and is so empty that few lookups collide.
        size = table_size(3 * min(ad_values, past_values))
        holds_past = past_values <= ad_values
        if size > len(values):
            values = np.empty(size, np.uint32)
            sums = np.empty((size, 2), np.float32)
        for i in range(size):
            values[i] = _FREE
            sums[i, 0] = 0
            sums[i, 1] = 1
        if not holds_past:
            for row in rows:
                for i in range(ads.offsets[ad_rows[row]], ads.offsets[ad_rows[row] + 1]):
                    values[_slot(values, size, ads.columns[i])] = ads.columns[i]

        # A value that is not in the table adds 0, which is quicker than a branch that cannot be predicted.
        for step in history:
            item = steps.columns[step]
            for i in range(items.offsets[item], items.offsets[item + 1]):
                slot = _slot(values, size, items.columns[i])
                if holds_past:
                    values[slot] = items.columns[i]
                weight = abs(items.values[i]) * np.float32(values[slot] != _FREE)
                sums[slot, 0] += steps.values[step] * weight
                sums[slot, 1] += expected[step] * weight
        for row in rows:
            for i in range(ads.offsets[ad_rows[row]], ads.offsets[ad_rows[row] + 1]):
                field = field_of[ads.columns[i]] if len(field_of) else 0
                if field >= 0:
                    slot = _slot(values, size, ads.columns[i])
                    out[field, row] += ads.values[i] * sums[slot, 0] / sums[slot, 1]


@leaf
def _slot(values: np.ndarray, size: int, value: np.uint32) -> np.uint64:
    """Returns where a value is, or the free slot where it would go."""
    mask = np.uint64(size - 1)
    slot = (np.uint64(value) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    # One test for both, because either alone is a coin toss for the branch predictor.
    while min(values[slot] ^ _FREE, values[slot] ^ value):
        slot = (slot + np.uint64(1)) & mask
    return slot
