import json
import shutil
from pathlib import Path

import pytest

from adrank.billing.spending import spending
from adrank.events.history import read_history


@pytest.mark.parametrize(
    "sample", sorted((Path(__file__).parents[1] / "samples").glob("ledger-*")), ids=lambda path: path.name
)
def test_a_state_of_every_format_opens_whole(sample, start, tmp_path):
    answers = json.loads((sample / "answers.json").read_text("utf-8"))
    shutil.copytree(sample, tmp_path / "state")
    shutil.copy(next(sample.glob("models/*")), tmp_path / "model")
    server, ads = start(), [{"token": token} for token in answers["tokens"]]
    assert spending(server.state.database, ["day", "campaign"]) == answers["spend"]
    history = read_history([server.state])
    assert (history.rows.height, history.rows["click"].sum(), len(history.pages)) == (6, 3, 1)
    assert server.send("click", ads[0], ads[4]) == ["duplicate", "accepted"]
    assert server.send("conversion", ads[0], order_id="o1") == ["duplicate"]
    assert (server.ids(), server.ids(user_id="u1")) == (["a", "b", "c"], ["a", "b"])
    assert server.put("a")["total_budget"] == 5
