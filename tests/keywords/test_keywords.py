"""Tests extracting keywords, and training and comparing extractors."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.keywords import candidates, tags
from adrank.keywords.comparison import measures
from adrank.keywords.corpus import NO_KEYS, LabelledCorpus, Patterns
from adrank.keywords.tokens import phrase_keys, tokenise
from adrank.simulate.wording import FILLER, PRODUCTS, STYLES
from adrank.text.pages import PageText

ARTICLE = (
    "A good espresso machine is the heart of a home coffee bar. We tested twelve of them for a month. "
    "The best espresso machine heats quickly and holds its pressure. You will also need a burr grinder, "
    "because stale coffee ruins any shot. Some people add a milk jug. An espresso machine lasts for years."
)


def phrases_of(result):
    return [keyword["text"] for keyword in result["keywords"]]


def scores_by_phrase(text, **options):
    (result,) = adrank.extract_keywords({"text": text}, **options)
    return {keyword["text"]: keyword["score"] for keyword in result["keywords"]}


def test_the_shipped_extractor_finds_the_subject_without_near_duplicates():
    (result,) = adrank.extract_keywords({"text": ARTICLE})
    phrases = phrases_of(result)
    assert phrases[0] == "espresso machine"
    assert "burr grinder" in phrases
    assert not {"espresso", "machine", "best espresso machine"} & set(phrases)
    scores = [keyword["score"] for keyword in result["keywords"]]
    assert scores == sorted(scores, reverse=True)
    assert 0 < scores[-1] < scores[0] < 1


def test_a_document_gets_the_same_keywords_in_any_batch():
    texts = [ARTICLE, "", "Der Hund und die Katze sind im Garten. " * 3, "?!", FILLER[0]]
    batch = [{"text": text} for text in texts[::-1] + texts]
    for document, in_batch in zip(batch, adrank.extract_keywords(batch), strict=True):
        if document["text"]:
            (alone,) = adrank.extract_keywords(document)
            assert in_batch["keywords"] == alone["keywords"]


def test_n_grams_and_their_counts_equal_a_plain_count():
    rng = np.random.default_rng(0)
    words = ["red", "shoe", "sale", "of", "the"]
    clauses = [list(rng.choice(words, rng.integers(1, 9))) for _ in range(40)]
    expected_counts = Counter()
    for clause in clauses:
        for length in range(1, 6):
            for start in range(len(clause) - length + 1):
                expected_counts[" ".join(clause[start : start + length])] += 1

    tokens = tokenise([PageText(body=", ".join(map(" ".join, clauses)))])
    grams = candidates.find_candidates(tokens, candidates.EVERY_PATTERN, NO_KEYS)
    phrases = tokens.texts(grams.column(candidates.SHOWN), grams.column(candidates.LENGTH))
    assert dict(zip(phrases, grams.column(candidates.COUNT), strict=True)) == expected_counts
    assert np.array_equal(grams.keys, phrase_keys(phrases))


def test_patterns_are_learned_from_the_labelled_phrases():
    tokens = tokenise([PageText(body="We sell big red cars and a dog.")])
    corpus = LabelledCorpus.from_tokens(tokens, [["big red car", "Dogs"]])
    adjectives_then_nouns = (tags.ADJECTIVE << tags.TAG_BITS) | tags.NOUN
    assert Patterns.learn(corpus).codes.tolist() == [tags.NOUN, adjectives_then_nouns]


def test_measures_by_hand():
    predicted = ["Oil spills", "tanker", "crude oil"]
    expected = ["oil spill", "crude oil", "absent", "alaska"]
    assert measures([predicted], [expected])[0] == pytest.approx([1, 2 / 3, 2 / 5, 4 / 7])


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
    (result,) = adrank.extract_keywords({"text": text})
    phrases = phrases_of(result)
    assert phrases[0] == wanted
    assert unwanted not in phrases


def test_bid_keywords_and_queries_rank_higher(tmp_path):
    ads = pl.DataFrame({"ad_id": ["a", "b"], "title": ["Jugs", "Tea"], "keywords": ['"milk jugs"', "tea"]})
    log = pl.DataFrame({"ad_id": ["a", "b"] * 10, "click": [0, 1] * 10, "query": "Pressure"})
    adrank.train(log, ads=ads).save(tmp_path / "m")
    plain = scores_by_phrase(ARTICLE, top=50)
    boosted = scores_by_phrase(ARTICLE, top=50, model=tmp_path / "m")
    assert boosted["milk jug"] > 1.5 * plain["milk jug"]
    assert boosted["pressure"] > 1.5 * plain["pressure"]


@pytest.fixture(scope="module")
def labelled():
    """Returns documents whose keyword is the product in brackets, however often another is named."""
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(60):
        keyword, decoy = rng.choice(PRODUCTS, 2, replace=False)
        style = rng.choice(STYLES)
        filler = rng.choice(FILLER)
        text = f"The {decoy} is {style}. {filler} Buy the {decoy} now, or this ({keyword})."
        rows.append({"Body": text, "Keywords": f"{keyword}; absent"})
    return pl.DataFrame(rows)


def test_train_learns_the_users_own_labels(cli, labelled):
    labelled.write_csv("docs.csv", separator=";")
    assert cli("keywords", "train", "docs.csv", "-o", "k", "--json")["keywords_among_candidates"] == 60
    Path("a.txt").write_text("The piano is heavy. Buy the piano now, or this (violin case).")
    result = cli("keywords", "extract", "a.txt", "--model", "k", "--top", 1, "--json")
    assert phrases_of(result) == ["violin case"]
    assert "not an adrank model" in cli("rank", "k", "--query", "x", code=2)


def test_compare_prints_the_papers_table(cli, labelled):
    labelled.write_ndjson("docs.jsonl")
    result = cli("keywords", "compare", "docs.jsonl", "--json")
    assert list(result["systems"]) == ["POS+ling", "NGram+ling", "POS-ling", "NGram-ling", "default"]
    assert result["systems"]["POS+ling"]["p_at_1"] > 0.9
    assert result["systems"]["POS-ling"]["p_at_1"] < 0.2
    assert result["candidate_reduction"] > 0.7


def test_extract_reads_every_kind_of_file_in_order(cli):
    Path("a.html").write_bytes(
        "<meta charset=cp1252><title>Café crème</title><p>Le café crème.".encode("cp1252")
    )
    Path("b.htm").write_text(f"<p>{ARTICLE}", "utf-16")
    Path("c.txt").write_text("")
    Path("d.jsonl").write_text(json.dumps({"id": "007", "html": f"<p>{ARTICLE}"}))
    results = cli("keywords", "extract", "a.html", "b.htm", "c.txt", "d.jsonl", "--top", 1, "--json")
    assert [(result["id"], phrases_of(result)) for result in results] == [
        ("a.html", ["café crème"]),
        ("b.htm", ["espresso machine"]),
        ("c.txt", []),
        ("007", ["espresso machine"]),
    ]
    Path("e.csv").write_text("name,words\na,b")
    assert "--column text=" in cli("keywords", "extract", "e.csv", code=2)
    assert "No document has keywords" in cli("keywords", "train", "d.jsonl", "-o", "k", code=2)
