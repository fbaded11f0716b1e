"""Each user's latest clicks and skips, or latest queries, and how much of them an ad shares."""

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KeyIndex
from adrank.core.ragged import INDEX, Sparse, group_by, offsets_of, owners_of

KEPT_CLICKS, KEPT_SKIPS = 64, 128


class UserHistory(Struct):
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
        """Also returns, for each item that is new, one of the given steps that has it."""
        known = np.flatnonzero((user_keys > 0) & (item_keys > 0))
        users, user = self.users.extended(user_keys[known])
        items, item = self.items.extended(item_keys[known])
        example = np.zeros(len(items), np.int64)
        example[item] = known
        clicks = np.append(self.steps.values, clicks[known].astype(np.float32))
        offsets, order = group_by(np.append(owners_of(self.steps.offsets), user.astype(INDEX)), len(users))
        lengths, kept = _latest(offsets, order, clicks)
        steps = Sparse(
            offsets_of(lengths), np.append(self.steps.columns, item.astype(INDEX))[kept], clicks[kept]
        )
        expected = np.append(self.expected, expected[known].astype(np.float32))[kept]
        return UserHistory(users, items, steps, expected), example[len(self.items) :]


@kernel
def _latest(offsets: np.ndarray, order: np.ndarray, clicks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths, kept, free = np.zeros(len(offsets) - 1, np.int64), np.empty_like(order), len(order)
    for user in range(len(lengths) - 1, -1, -1):
        clicked = skipped = 0
        for at in range(signed(offsets[user + 1]) - 1, signed(offsets[user]) - 1, -1):
            is_click = clicks[order[at]] > 0
            clicked, skipped = clicked + is_click, skipped + (not is_click)
            if clicked <= KEPT_CLICKS if is_click else skipped <= KEPT_SKIPS:
                free -= 1
                kept[free] = order[at]
                lengths[user] += 1
    return lengths, kept[free:]


@kernel
def affinities(
    offsets: np.ndarray,
    user: np.ndarray,
    steps: Sparse,
    expected: np.ndarray,
    seen: Sparse,
    ad: np.ndarray,
    shown: Sparse,
    field_of: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds, for each value of an ad, the user's surplus of clicks on it over (expected clicks + 1).

    `steps` holds the surpluses, `seen` the values of the steps' items, and `shown` those of the ads.
    """
    columns, sums = np.empty(0, np.int64), np.empty((0, 2), np.float32)
    for request in range(len(user)):
        if user[request] < 0:
            continue
        rows = range(offsets[request], offsets[request + 1])
        past = range(steps.offsets[user[request]], steps.offsets[user[request] + 1])
        of_ads, of_past, size = 0, 0, 64
        for row in rows:
            of_ads += signed(shown.offsets[ad[row] + 1] - shown.offsets[ad[row]])
        for step in past:
            of_past += signed(seen.offsets[steps.columns[step] + 1] - seen.offsets[steps.columns[step]])
        # A hash table of the values of whichever has fewer, empty enough that most misses end at once.
        while size < 6 * min(of_ads, of_past):
            size *= 2
        if size > len(columns):
            columns, sums = np.empty(size, np.int64), np.empty((size, 2), np.float32)
        columns[:size] = -1
        for row in rows:
            for at in range(shown.offsets[ad[row]], shown.offsets[ad[row] + (of_ads < of_past)]):
                slot = _slot(columns, size, shown.columns[at])
                columns[slot], sums[slot, 0], sums[slot, 1] = shown.columns[at], 0, 1
        for step in past:
            item = steps.columns[step]
            for at in range(seen.offsets[item], seen.offsets[item + 1]):
                slot = _slot(columns, size, seen.columns[at])
                if of_ads >= of_past and columns[slot] < 0:
                    columns[slot], sums[slot, 0], sums[slot, 1] = seen.columns[at], 0, 1
                if columns[slot] >= 0:
                    sums[slot, 0] += steps.values[step] * abs(seen.values[at])
                    sums[slot, 1] += expected[step] * abs(seen.values[at])
        for row in rows:
            for at in range(shown.offsets[ad[row]], shown.offsets[ad[row] + 1]):
                column = shown.columns[at]
                field, slot = field_of[column] if len(field_of) else 0, _slot(columns, size, column)
                if field >= 0 and columns[slot] >= 0:
                    out[field, row] += shown.values[at] * sums[slot, 0] / sums[slot, 1]


@leaf
def _slot(columns: np.ndarray, size: int, column: np.uint32) -> np.uint64:
    mask = np.uint64(size - 1)
    slot = (np.uint64(column) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while columns[slot] >= 0 and columns[slot] != column:
        slot = (slot + np.uint64(1)) & mask
    return slot
