"""Text is split into words, in any script, and ads are found by them."""

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.text.words import Tokeniser, spellings


@pytest.mark.parametrize(
    ("spelling", "variant"),
    [
        ("Running SHOES", "run shoe"),
        ("Café", "cafe"),
        ("ＴＶ", "tv"),
        ("men's 18V", "mens 18 v"),
        ("ﾗｰﾒﾝ", "ラーメン"),
    ],
)
def test_spellings_of_one_word_agree(spelling, variant):
    assert np.array_equal(Tokeniser().words([spelling]).keys, Tokeniser().words([variant]).keys)


def test_text_without_spaces_gives_bigrams_and_han_characters():
    assert spellings("東京ホテル 3.5") == ["東", "東京", "京", "京ホ", "ホテ", "テル", "3.5"]
    assert spellings("हिन्दी") == ["हिन्दी"]


def shown_titles(titles, **request):
    """Returns the titles that a request is shown, from an inventory with an ad for each title."""
    model = adrank.train(ads=pl.DataFrame({"ad_id": titles, "title": titles}))
    return [ad.ad_id for ad in model.rank(**request).ads]


def test_japanese_ads_are_found():
    titles = ["東京の格安ホテル予約", "中古車の買取査定", "英会話スクール"]
    assert shown_titles(titles, query="ホテルを予約") == titles[:1]
    page = {"title": "中古車を高く売る方法", "text": "中古車を売るときは、複数の店で査定を受けましょう。"}
    assert shown_titles(titles, page=page) == titles[1:2]


def test_a_pages_title_outweighs_its_body_and_its_menu_does_not_count():
    body = "<p>" + "We walked for hours and talked about nothing. " * 15 + "Bring a kettle.</p>"
    html = f"<title>Choosing a tent</title><nav><a href=x>Mortgage</a></nav><main>{body}</main>"
    titles = shown_titles(["kettle", "tent", "mortgage"], page={"html": html})
    assert titles[:1] == ["tent"]
    assert "mortgage" not in titles
