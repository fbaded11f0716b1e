"""What an old server's state costs: memory to read its log and its clicks, and time to reload and sum up.

The log and the ledger are simulated.
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from functools import partial
from itertools import batched
from pathlib import Path
from timeit import repeat

import numpy as np

from adrank.billing.overview import overview
from adrank.core.calendar import DAY
from adrank.events.log import LoggedAd, LoggedDecision, LoggedEvent, LogWriter
from adrank.io.database import schema
from adrank.io.state import State
from adrank.server.accounts import AccountFollower

CAMPAIGNS = 1_000
ADS = 20_000
AT_ONCE = 10_000
NOW = time.time()
READ_LOG = "import sys; from adrank.events.history import with_served; with_served(sys.argv[1])"
rng = np.random.default_rng(0)


def cost(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 2**20:.2f} GB"


def records(moment):
    """Yields a decision with three ads shown and seven rivals, and at times a click."""
    decision_id = rng.bytes(16).hex()
    first = int(rng.integers(ADS))
    ads = [LoggedAd(f"ad{first + place}", 1.0, 0.05) for place in range(10)]
    for position, ad in enumerate(ads[:3], 1):
        ad.position = position
        ad.ctr = 0.03
    user = f"u{rng.integers(200_000)}"
    yield LoggedDecision(decision_id, moment, "model", ads, 3, 0.01, query=f"query {first}", user_id=user)
    if rng.random() < 0.1:
        yield LoggedEvent("click", decision_id, 1, moment + 5, "accepted", value=0.5)


def reading_the_log(state):
    log = LogWriter(state.log)
    for added, total in ((1_200_000, 1_200_000), (2_400_000, 3_600_000)):
        times = np.sort(NOW - 30 * DAY * rng.random(added))
        for moments in batched(map(float, times), AT_ONCE, strict=False):
            log.add([record for moment in moments for record in records(moment)])
            log.flush(moments[0])
        print(f"reading {total:,} decisions:", cost("-c", READ_LOG, state.folder))


def listing_clicks(state, count=2_000_000):
    owners = {"day": "2026-03-14", "campaign": "c", "advertiser": "a", "ad": "ad", "site": ""}
    click = owners | {"position": 1, "kind": "click", "charged": 500_000, "value": 500_000, "note": ""}
    for numbers in batched(range(count), AT_ONCE, strict=False):
        with state.database.writing() as transaction:
            rows = [click | {"decision": number.to_bytes(16), "time": NOW + number} for number in numbers]
            transaction.insert(schema.entries, rows)
    for form in ("--csv", "--json"):
        command = ("-m", "adrank", "spend", "--state", state.folder, "--by", "click", form)
        print(f"listing {count:,} clicks, {form}:", cost(*command))


def add_spend(state, day):
    owners = [{"day": day, "advertiser": "a", "campaign": f"c{number}"} for number in range(CAMPAIGNS)]
    with state.database.writing() as transaction:
        transaction.insert(
            schema.spent, [row | {"amount": 1, "carried": 0, "seq": transaction.seq} for row in owners]
        )
        if day != schema.ALL_TIME:
            transaction.insert(schema.totals, [row | {"ad": "ad", "site": "", "spend": 1} for row in owners])


def reloading(state):
    today = date.fromisoformat(state.calendar.day(NOW).name)
    days = [str(today - timedelta(age)) for age in range(365)]
    add_spend(state, schema.ALL_TIME)
    jobs = {
        "budget reload": partial(AccountFollower(state.database, state.calendar).fetch, NOW),
        "summary": partial(overview, state.database, days[13], days[0], 50),
    }
    for age, added in (("14 days", days[:14]), ("a year", days[14:])):
        for day in added:
            add_spend(state, day)
        print(
            f"after {age}:",
            {name: f"{1e3 * min(repeat(job, number=1)):.1f} ms" for name, job in jobs.items()},
        )


if __name__ == "__main__":
    for part in (reloading, listing_clicks, reading_the_log):
        with tempfile.TemporaryDirectory() as folder:
            part(State.prepare(Path(folder) / "state", None, None))
