"""What is set aside for clicks that are still to come: each token's price times its click rate, fading."""

import math
from collections import defaultdict

import numpy as np

from adrank.billing.limits import ClickLimits
from adrank.core.kernels import kernel, leaf
from adrank.core.keyed import slot_for

# After this long, a token's chance of a click has fallen to 1 / e of what it was.
FADE_SECONDS = 60.0
# Other workers are told of a reservation once it is this share of what is left.
SHARED_FROM = 0.02


@leaf
def fade(seconds: float) -> float:
    return math.exp(-max(seconds, 0.0) / FADE_SECONDS)


@leaf
def budget_left(account: np.void) -> int:
    """Returns what the record of a campaign or an advertiser may still spend."""
    return min(account["daily_budget"] - account["spent_today"], account["total_budget"] - account["spent"])


@leaf
def is_all_reserved(account: np.void, now: float) -> bool:
    reserved = account["reserved_here"] + account["reserved_elsewhere"]
    left = budget_left(account)
    return reserved >= left and reserved * fade(now - account["reserved_at"]) >= left


@leaf
def _bring_up_to_date(account: np.void, now: float) -> None:
    remaining = fade(now - account["reserved_at"])
    account["reserved_at"] = now
    account["reserved_here"] *= remaining
    account["reserved_elsewhere"] *= remaining


@kernel
def reserve(
    records: np.ndarray,
    keys: np.ndarray,
    amounts: np.ndarray,
    now: float,
) -> np.ndarray:
    """Adds to what this worker has reserved. Returns the keys where that is or was worth sharing."""
    large = np.empty_like(keys)
    count = 0
    for i in range(len(keys)):
        account = records[slot_for(records, keys[i])]
        if account["key"]:
            _bring_up_to_date(account, now)
            before = account["reserved_here"]
            account["reserved_here"] += amounts[i]
            large[count] = keys[i]
            count += max(abs(before), abs(account["reserved_here"])) >= SHARED_FROM * budget_left(account)
    return large[:count]


@kernel
def set_reserved_elsewhere(
    records: np.ndarray,
    keys: np.ndarray,
    amounts: np.ndarray,
    now: float,
) -> None:
    for i in range(len(keys)):
        account = records[slot_for(records, keys[i])]
        if account["key"]:
            _bring_up_to_date(account, now)
            account["reserved_elsewhere"] = amounts[i]


class BillableChances:
    """Keeps one user's or address's tokens for an ad from reserving more clicks than could be billed."""

    def __init__(self, limits: ClickLimits) -> None:
        self._repeat_limit = 1 if limits.repeat_seconds else math.inf
        self._address_limit = limits.address_clicks or math.inf
        self._period = 0.0
        # By ad and by user or address, the clicks that were reserved for in this period.
        self._clicks: dict[tuple[str, int], float] = defaultdict(float)

    def of_token(self, ad_id: str, ctr: float, viewer: int, address: int, now: float) -> float:
        """Returns the chance to reserve for, and counts it."""
        if now // FADE_SECONDS != self._period:
            self._period = now // FADE_SECONDS
            self._clicks.clear()
        clicks = self._clicks
        # Without a user, the address is taken for the person.
        address_limit = self._address_limit if viewer else min(self._address_limit, self._repeat_limit)
        if viewer and clicks[ad_id, viewer] > self._repeat_limit:
            return 0.0
        if address and clicks[ad_id, address] > address_limit:
            return 0.0
        clicks[ad_id, viewer] += ctr
        clicks[ad_id, address] += ctr
        return ctr
