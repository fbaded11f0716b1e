"""Exact, phrase and negative keywords are promises, so words keep their meaning."""

import polars as pl
import pytest

import adrank

APART = [
    ("c++", "c#"),
    ("c++", "c"),
    ("IT jobs", "nursing jobs"),
    ("vitamin a", "vitamin"),
    ("flights to london", "flights from London"),
    ("animal", "animation"),
    ("prednisone", "prednisolone"),
    ("½ inch", "2 inch"),
    ("京都", "東京都"),
]
ALIKE = [("½ inch", "1/2 inch"), ("4×6", "4x6"), ("bœuf", "boeuf"), ("łóżko", "lozko")]


def matches(keyword, query):
    model = adrank.train(ads=pl.DataFrame({"ad_id": ["a"], "keywords": [keyword]}))
    return bool(model.rank(query).ads)


def is_blocked(negative_keyword, query):
    ads = pl.DataFrame({"ad_id": ["a"], "title": [query], "negative_keywords": [negative_keyword]})
    return not adrank.train(ads=ads).rank(query, candidates=["a"]).ads


@pytest.mark.parametrize(("keyword", "query"), APART)
def test_words_that_are_kept_apart(keyword, query):
    for written in (f"[{keyword}]", f'"{keyword}"'):
        assert matches(written, keyword) and not matches(written, query)
        assert is_blocked(written, keyword) and not is_blocked(written, query)


@pytest.mark.parametrize(("keyword", "query"), ALIKE)
def test_spellings_of_one_word(keyword, query):
    assert matches(f"[{keyword}]", query) and matches(f'"{query}"', keyword)
    assert is_blocked(keyword, query)


def test_a_phrase_may_end_in_a_function_word():
    assert matches('"walk in"', "walk in shower") and not matches('"walk in"', "walk shower")


def test_near_spellings_are_other_words(shop, shown):
    assert shown(shop(["Cheap Stick", "Garden Hose"]), "chap") == []
    assert shown(shop(["東京都 ホテル", "大阪 旅館"]), "京都") == []
    assert shown(shop(["Thé vert", "Café noir"], options={"language": "french"}), "thé") == ["Thé vert"]
    assert shown(shop(["ß" * 130, "sofa"]), "sofa") == ["sofa"]


def test_an_irregular_plural_is_a_close_variant():
    assert matches("[knife]", "knives") and matches('"knives"', "chef knife")


@pytest.mark.parametrize(
    ("titles", "query"),
    [
        (["Hundefutter mit Huhn", "Geschenkpapier für Kinder", "Leine für Hunde"], "Futter für Hunde"),
        (["Schlagbohrmaschine mit Koffer", "Waschmaschine für die Familie"], "Bohrmaschine"),
        (["Silla de oficina con ruedas", "Ruedas para silla de oficina"], "sillas de oficina"),
        (["Cheval à bascule pour enfants", "Papier cadeau pour enfants"], "chevaux à bascule"),
    ],
)
def test_other_languages_have_their_own_grammar(shop, shown, titles, query):
    assert shown(shop(titles), query, slots=1) == titles[:1]


def test_the_language_can_be_given(shop, shown):
    assert shown(shop(["Stühle", "Tisch"], options={"language": "german"}), "Stuhl") == ["Stühle"]
    with pytest.raises(adrank.InputError, match="Choose one of"):
        shop(["Stühle"], options={"language": "klingon"})
