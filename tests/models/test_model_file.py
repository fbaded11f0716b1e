import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import inspect

import adrank
from adrank.io import container
from adrank.models import dependencies
from adrank.models.artifact import ModelArtifact
from adrank.relevance.model import shipped_relevance

SAMPLES = Path(__file__).parents[1] / "samples"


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
def test_a_model_of_every_format_gives_the_rates_that_it_gave(version):
    stem = SAMPLES / f"format-{version}"
    model = adrank.load(stem.with_suffix(".adrank"))
    for answer in json.loads(stem.with_suffix(".json").read_text("utf-8")):
        request = answer["request"]
        expected = answer["decision"]["ads"]
        assert model.rank(request).ads
        # Which ads match a text goes by today's rules, so those that it showed are named.
        is_found_by_text = version < container.MODEL.version and ("query" in request or "page" in request)
        if is_found_by_text:
            request |= {"candidates": [ad["ad_id"] for ad in expected]}
        ads = model.rank(request).ads
        assert [(ad.ad_id, ad.title) for ad in ads] == [(ad["ad_id"], ad["title"]) for ad in expected] != []
        for name in ("ctr", "score") if is_found_by_text else ("ctr", "score", "price"):
            assert [getattr(ad, name) for ad in ads] == pytest.approx([ad[name] for ad in expected], abs=1e-4)


def test_the_classes_still_have_the_layout_of_the_current_format():
    """If this fails, stored fields have changed. Add a format and a migration, or change them back."""
    stored = (SAMPLES / f"format-{container.MODEL.version}.fields").read_text("utf-8").splitlines()
    assert sorted(stored_fields(inspect.type_info(ModelArtifact))) == stored


def stored_fields(info, path=""):
    """Yields the path of every value in a file. No class is named, since a file does not depend on that."""
    match info:
        case inspect.StructType():
            for field in info.fields:
                yield from stored_fields(
                    field.type, f"{path}{f'<{info.tag}>' if info.tag else ''}.{field.encode_name}"
                )
        case inspect.NamedTupleType():
            for number, field in enumerate(info.fields):
                yield from stored_fields(field.type, f"{path}.{number}:{field.name}")
        case inspect.UnionType():
            for member in info.types:
                yield from stored_fields(member, path)
        case inspect.DictType():
            yield from stored_fields(info.value_type, f"{path}.*")
        case inspect.CollectionType():
            yield from stored_fields(info.item_type, f"{path}.*")
        case inspect.NoneType():
            pass
        case _:
            yield path


@pytest.mark.parametrize("version", range(1, container.MODEL.version + 1))
def test_a_model_of_every_format_can_be_saved_again(version, tmp_path):
    old = adrank.load(SAMPLES / f"format-{version}.adrank")
    old.save(tmp_path / "new")
    assert adrank.load(tmp_path / "new").rank(user_id="u1").ads == old.rank(user_id="u1").ads
    assert old.summary["depends_on"].keys() >= {"stemmer", "embeddings"}


def test_a_model_keeps_its_relevance_model_and_names_its_extractor(saved, monkeypatch, caplog):
    before = adrank.load(saved).rank("dog food", slots=50).ads
    monkeypatch.setattr(shipped_relevance().query, "min_relevance", 1.0)
    assert adrank.load(saved).rank("dog food", slots=50).ads == before != []
    assert not caplog.text
    monkeypatch.setattr(dependencies, "_shipped_extractor_name", lambda: "shipped-next")
    adrank.load(saved)
    assert "keyword extractor shipped-" in caplog.text


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    before = saved.read_bytes()

    def no_space(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(container.os, "fsync", no_space)
    with pytest.raises(adrank.InputError, match="No space"):
        model.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_loaded_model_can_replace_its_own_file(saved):
    before = saved.read_bytes()
    loaded = adrank.load(saved)
    loaded.save(saved)
    assert saved.read_bytes() == before and loaded.rank("dog food").ads


def test_rank_from_many_threads(saved):
    loaded = adrank.load(saved)
    requests = [{"query": "dog food", "user_id": f"u{n}", "request_id": n} for n in range(80)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(loaded.rank, requests)) == list(map(loaded.rank, requests))
