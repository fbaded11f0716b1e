import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import adrank
from adrank.io import container


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "m.adrank")
    return tmp_path / "m.adrank"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: data[:15], "damaged"),
        (lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:], "damaged"),
        (lambda data: data[:8] + b"\x63" + data[9:], "version 99, newer"),
        (lambda data: b"", "not an adrank model"),
        (lambda data: pickle.dumps({}), "not an adrank model"),
    ],
)
def test_a_bad_file_gets_a_clear_error(saved, change, message):
    saved.write_bytes(change(saved.read_bytes()))
    with pytest.raises(adrank.InputError, match=message):
        adrank.load(saved)


@pytest.mark.parametrize("version", range(1, container.MODEL.version + 1))
def test_a_model_of_every_format_gives_the_answers_that_it_gave(version):
    stem = Path(__file__).parents[1] / "samples" / f"format-{version}"
    model = adrank.load(stem.with_suffix(".adrank"))
    for answer in json.loads(stem.with_suffix(".json").read_text("utf-8")):
        ads, expected = model.rank(answer["request"]).ads, answer["decision"]["ads"]
        assert [(ad.ad_id, ad.title) for ad in ads] == [(ad["ad_id"], ad["title"]) for ad in expected] != []
        for name in ("ctr", "score", "price"):
            assert [getattr(ad, name) for ad in ads] == pytest.approx([ad[name] for ad in expected], abs=1e-4)


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    before = saved.read_bytes()

    def no_space(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(container.os, "fsync", no_space)
    with pytest.raises(adrank.InputError, match="No space"):
        model.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_loaded_model_can_replace_its_own_file(saved):
    before, loaded = saved.read_bytes(), adrank.load(saved)
    loaded.save(saved)
    assert saved.read_bytes() == before and loaded.rank("dog food").ads


def test_rank_from_many_threads(saved):
    loaded, requests = (
        adrank.load(saved),
        [{"query": "dog food", "user_id": f"u{n}", "request_id": n} for n in range(80)],
    )
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(loaded.rank, requests)) == list(map(loaded.rank, requests))
