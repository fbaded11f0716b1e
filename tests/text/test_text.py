import numpy as np
import polars as pl
import pytest

import adrank
from adrank.text.words import Tokeniser, spellings


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Running SHOES", "run shoe"),
        ("Café", "cafe"),
        ("ＴＶ", "tv"),
        ("men's 18V", "mens 18 v"),
        ("ﾗｰﾒﾝ", "ラーメン"),
    ],
)
def test_spellings_of_one_word_agree(one, other):
    assert np.array_equal(Tokeniser().words([one]).keys, Tokeniser().words([other]).keys)


def test_text_without_spaces_gives_bigrams_and_han_characters():
    assert spellings("東京ホテル 3.5") == ["東", "東京", "京", "京ホ", "ホテ", "テル", "3.5"]
    assert spellings("हिन्दी") == ["हिन्दी"]


def found(titles, **request):
    model = adrank.train(ads=pl.DataFrame({"ad_id": titles, "title": titles}))
    return [ad.ad_id for ad in model.rank(**request).ads]


def test_japanese_ads_are_found():
    titles = ["東京の格安ホテル予約", "中古車の買取査定", "英会話スクール"]
    assert found(titles, query="ホテルを予約") == titles[:1]
    assert found(titles, page={"text": "中古車を高く売る方法"}) == titles[1:2]


def test_a_pages_title_outweighs_its_body_and_its_menu_does_not_count():
    body = "<p>" + "We walked for hours and talked about nothing. " * 15 + "Bring a kettle.</p>"
    html = f"<title>Choosing a tent</title><nav><a href=x>Mortgage</a></nav><main>{body}</main>"
    assert found(["kettle", "tent", "mortgage"], page={"html": html})[:1] == ["tent"]
    assert "mortgage" not in found(["kettle", "tent", "mortgage"], page={"html": html})
