import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.keywords import candidates, tags
from adrank.keywords.comparison import measures
from adrank.keywords.memory import NO_KEYS, Labelled, Patterns
from adrank.keywords.tokens import phrase_keys, tokenise
from adrank.simulate.wording import FILLER, PRODUCTS, STYLES
from adrank.text.pages import PageText

ARTICLE = (
    "A good espresso machine is the heart of a home coffee bar. We tested twelve of them for a month. "
    "The best espresso machine heats quickly and holds its pressure. You will also need a burr grinder, "
    "because stale coffee ruins any shot. Some people add a milk jug. An espresso machine lasts for years."
)


def texts(document, **options):
    return [keyword["text"] for keyword in adrank.extract_keywords(document, **options)[0]["keywords"]]


def test_the_shipped_extractor_finds_the_subject_without_near_duplicates():
    (found,) = adrank.extract_keywords({"text": ARTICLE})
    phrases, scores = ([keyword[key] for keyword in found["keywords"]] for key in ("text", "score"))
    assert phrases[0] == "espresso machine" and "burr grinder" in phrases
    assert not {"espresso", "machine", "best espresso machine"} & set(phrases)
    assert scores == sorted(scores, reverse=True) and 0 < scores[-1] < scores[0] < 1


def test_a_document_gets_the_same_keywords_in_any_batch():
    documents = [
        {"text": text}
        for text in (ARTICLE, "", "Der Hund und die Katze sind im Garten. " * 3, "?!", FILLER[0])
    ]
    together = [one["keywords"] for one in adrank.extract_keywords(documents[::-1] + documents)]
    alone = [adrank.extract_keywords(document)[0]["keywords"] for document in documents if document["text"]]
    assert [
        one for one, document in zip(together, documents[::-1] + documents, strict=True) if document["text"]
    ] == alone[::-1] + alone


def test_n_grams_and_their_counts_equal_a_plain_count():
    rng, words = np.random.default_rng(0), ["red", "shoe", "sale", "of", "the"]
    sentences = [list(rng.choice(words, rng.integers(1, 9))) for _ in range(40)]
    tokens = tokenise([PageText(body=", ".join(map(" ".join, sentences)))])
    found = candidates.find_candidates(tokens, candidates.EVERY_PATTERN, NO_KEYS)
    grams = [
        " ".join(own[at : at + n]) for own in sentences for n in range(1, 6) for at in range(len(own) - n + 1)
    ]
    phrases = tokens.texts(found.column(candidates.SHOWN), found.column(candidates.LENGTH))
    assert dict(zip(phrases, found.column(candidates.COUNT), strict=True)) == {
        one: grams.count(one) for one in grams
    }
    assert np.array_equal(found.keys, phrase_keys(phrases))


def test_patterns_are_learned_from_the_labelled_phrases():
    labelled = Labelled.from_tokens(
        tokenise([PageText(body="We sell big red cars and a dog.")]), [["big red car", "Dogs"]]
    )
    assert Patterns.learn(labelled).codes.tolist() == [tags.NOUN, tags.ADJECTIVE << 4 | tags.NOUN]


def test_measures_by_hand():
    found = [["Oil spills", "tanker", "crude oil"]]
    assert measures(found, [["oil spill", "crude oil", "absent", "alaska"]])[0] == pytest.approx(
        [1, 2 / 3, 2 / 5, 4 / 7]
    )


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        (
            "中古車を高く売る方法を紹介します。中古車の査定は無料です。ハイブリッドの中古車も人気です。",
            "中古車",
            "します",
        ),
        ("电动汽车的销量在今年增长很快。很多家庭选择电动汽车，因为电动汽车更便宜。", "电动汽车", "电动汽"),
        (
            "Die neue Wärmepumpe ist leise und sparsam. "
            "Mit der Wärmepumpe sinken die Kosten für die Heizung, und das lohnt sich.",
            "Wärmepumpe",
            "die",
        ),
        (
            "Le vélo électrique est pratique pour aller au travail. "
            "Avec un vélo électrique, les côtes ne sont plus un problème.",
            "vélo électrique",
            "les",
        ),
    ],
)
def test_other_languages_get_their_own_phrases(text, wanted, unwanted):
    found = texts({"text": text})
    assert found[0] == wanted and unwanted not in found


def test_bid_keywords_and_queries_rank_higher(tmp_path):
    ads = pl.DataFrame({"ad_id": ["a", "b"], "title": ["Jugs", "Tea"], "keywords": ['"milk jugs"', "tea"]})
    log = pl.DataFrame({"ad_id": ["a", "b"] * 10, "click": [0, 1] * 10, "query": "Pressure"})
    adrank.train(log, ads=ads).save(tmp_path / "m")
    plain, known = (
        {
            one["text"]: one["score"]
            for one in adrank.extract_keywords({"text": ARTICLE}, top=50, model=model)[0]["keywords"]
        }
        for model in (None, tmp_path / "m")
    )
    assert known["milk jug"] > 1.5 * plain["milk jug"] and known["pressure"] > 1.5 * plain["pressure"]


@pytest.fixture(scope="module")
def labelled():
    """The keyword is the product in brackets, however often another is named."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(60):
        one, other = rng.choice(PRODUCTS, 2, replace=False)
        text = (
            f"The {other} is {rng.choice(STYLES)}. {rng.choice(FILLER)} Buy the {other} now, or this ({one})."
        )
        rows.append({"Body": text, "Keywords": f"{one}; absent"})
    return pl.DataFrame(rows)


def test_train_learns_the_users_own_labels(cli, labelled):
    labelled.write_csv("docs.csv", separator=";")
    assert cli("keywords", "train", "docs.csv", "-o", "k", "--json")["keywords_among_candidates"] == 60
    Path("a.txt").write_text("The piano is heavy. Buy the piano now, or this (violin case).")
    assert (
        cli("keywords", "extract", "a.txt", "--model", "k", "--top", 1, "--json")["keywords"][0]["text"]
        == "violin case"
    )
    assert "not an adrank model" in cli("rank", "k", "--query", "x", code=2)


def test_compare_prints_the_papers_table(cli, labelled):
    labelled.write_ndjson("docs.jsonl")
    result = cli("keywords", "compare", "docs.jsonl", "--json")
    assert list(result["systems"]) == ["POS+ling", "NGram+ling", "POS-ling", "NGram-ling", "default"]
    assert result["systems"]["POS+ling"]["p_at_1"] > 0.9 > 0.2 > result["systems"]["POS-ling"]["p_at_1"]
    assert result["candidate_reduction"] > 0.7


def test_extract_reads_every_kind_of_file_in_order(cli):
    Path("a.html").write_bytes(
        "<meta charset=cp1252><title>Café crème</title><p>Le café crème.".encode("cp1252")
    )
    Path("b.htm").write_text(f"<p>{ARTICLE}", "utf-16")
    Path("c.txt").write_text("")
    Path("d.jsonl").write_text(json.dumps({"id": "007", "html": f"<p>{ARTICLE}"}))
    found = cli("keywords", "extract", "a.html", "b.htm", "c.txt", "d.jsonl", "--top", 1, "--json")
    assert [(one["id"], [own["text"] for own in one["keywords"]]) for one in found] == [
        ("a.html", ["café crème"]),
        ("b.htm", ["espresso machine"]),
        ("c.txt", []),
        ("007", ["espresso machine"]),
    ]
    Path("e.csv").write_text("name,words\na,b")
    assert "--column text=" in cli("keywords", "extract", "e.csv", code=2)
    assert "No document has keywords" in cli("keywords", "train", "d.jsonl", "-o", "k", code=2)
