"""What is set aside for clicks that are still to come: each token's price times its click rate, fading."""

import math

import numpy as np

from adrank.core.kernels import kernel, leaf
from adrank.core.keys import number_of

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


@kernel
def reserve(
    lookup: tuple[np.ndarray, np.ndarray],
    records: np.ndarray,
    keys: np.ndarray,
    amounts: np.ndarray,
    now: float,
    is_elsewhere: bool,
) -> np.ndarray:
    """Adds to what this worker has reserved, or sets what the others have.

    Returns the keys whose reservations here are large enough to be shared.
    """
    large = np.empty_like(keys)
    count = 0
    for i in range(len(keys)):
        number = number_of(lookup, keys[i])
        if number < 0:
            continue
        account = records[number]
        remaining = fade(now - account["reserved_at"])
        account["reserved_at"] = now
        account["reserved_here"] *= remaining
        account["reserved_elsewhere"] *= remaining
        if is_elsewhere:
            account["reserved_elsewhere"] = amounts[i]
        else:
            account["reserved_here"] += amounts[i]
        large[count] = keys[i]
        count += abs(account["reserved_here"]) >= SHARED_FROM * budget_left(account)
    return large[:count]
