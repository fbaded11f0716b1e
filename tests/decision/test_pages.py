from pathlib import Path

import polars as pl
import pytest

import adrank
from adrank.decision import pages
from adrank.decision.engine import Engine
from adrank.io.decoding import read_page
from adrank.io.taxonomy import read_taxonomy
from adrank.text.pages import page_text

HTML = """<title>Why we love our espresso machine | The Daily Brew</title>
<meta name="Description" content="Notes on home brewing">
<nav><a href=/a>Dog food</a> <a href=/b>Garden hose</a></nav>
<main><p>This site uses cookies to improve your experience with dog food.</p>
<h1>Why we love our espresso machine</h1>
<p>A good espresso machine is the heart of a kitchen. Pair it with a <a href=/c>coffee grinder</a>.</p>
<p>We use cookies from the bakery as a side.</p></main><footer>Car seat offers</footer>"""


def test_the_parts_of_a_page():
    page = page_text(url="https://a.example/caf%C3%A9/notes?x=1", html=HTML)
    assert page.title == page.headings == "Why we love our espresso machine"
    assert page.links == "coffee grinder"
    assert page.description == "Notes on home brewing"
    assert page.address == "café/notes"
    assert "bakery" in page.body
    assert not any(word in page.body.lower() for word in ("dog", "hose", "seat"))


def test_ads_are_about_the_article_and_name_their_keyword(model):
    decision = model.rank(page={"html": HTML}, slots=50, explain=True)
    assert decision.keywords[0] == "espresso machine"
    assert all("espresso machine" in ad.title or "coffee grinder" in ad.title for ad in decision.ads)
    explanation = next(ad.explanation for ad in decision.ads if "espresso machine" in ad.title)
    assert (explanation["keyword"], explanation["keyword_matched_by"]) == ("espresso machine", "all words")


def test_a_pages_keyword_finds_the_ad_that_bids_on_it_and_proves_nothing():
    ads = pl.DataFrame(
        {"ad_id": ["a", "b"], "title": "Zorbo " * 50, "keywords": ["[coffee grinder]", "[tents]"]}
    )
    model = adrank.train(ads=ads)
    assert model.rank(page={"html": HTML}).ads == []
    assert [ad.ad_id for ad in model.rank(page={"html": HTML}, min_relevance=0).ads] == ["a"]


def test_pages_are_read_once_and_the_cache_is_bounded(model, market, monkeypatch):
    monkeypatch.setattr(pages, "CACHED_PAGES", 2)
    reader = Engine(model.artifact).pages
    first = reader.read(pages.Page(html=HTML))
    assert reader.read(pages.Page(html=HTML)) is first
    known = [reader.read(pages.Page(id=f"p{number}")) for number in (1, 2)]
    assert len(reader._cache) == 2
    assert reader.read(pages.Page(html=HTML)) is not first
    row = market.pages.row(0, named=True)
    assert known[0].keywords == reader.read(pages.Page(title=row["title"], text=row["text"])).keywords != []


@pytest.mark.parametrize(
    ("html", "message"),
    [
        ("<div>" * 20_000, "more than 512 deep"),
        ("<x-a>" * 20_000, "more than 512 deep"),
        ("<div></b>" * 20_000, "more than 512 deep"),
        ("<span><div></span></div>" * 20_000, "more than 512 deep"),
        ("<div>" * 500 + "word " * 900_000, "too deeply for its size"),
        ("".join(f"<div><b x={n}>a</div>" for n in range(400)) + "<p>a</p>" * 5_000, "leaves too many open"),
        ("<p " + " ".join(f"a{n}=1" for n in range(60_000)) + ">", "attributes"),
        ("<p " + "/".join(f"a{n}" for n in range(60_000)) + ">", "attributes"),
        ("x" * 5_000_001, "longer"),
    ],
    ids=range(9),
)
def test_a_page_past_a_limit_is_refused(html, message):
    with pytest.raises(adrank.InputError, match=message):
        page_text(html=html)


@pytest.mark.parametrize(
    "part",
    [
        "<p>a<br><li>b<img src=/a/b/c>",
        "<svg><path d='m 1'/></svg>",
        "<script>x='<div>'</script>",
        "<div><font>a</div>",
    ],
)
def test_sloppy_pages_are_not_refused(part):
    assert page_text(html="<p>Hello</p>" + part * 3_000).body.startswith("Hello")


@pytest.mark.parametrize(
    "text",
    [
        "Ids\t\tTiers\t\nUnique ID\tParent\tName\tTier 1\tTier 2\n"
        "1\t\tPets\tPets\t\n2\t1\tDogs\tPets\tDogs\n",
        "id,parent_id,name\n1,,Pets\n2,1,Dogs\n",
        "Category\nPets\nPets > Dogs\n",
    ],
)
def test_taxonomies_in_three_shapes(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read_taxonomy(tmp_path / "t.csv", None) == [["Pets"], ["Pets", "Dogs"]]


@pytest.mark.parametrize(("rows", "message"), [("1,2,A\n2,1,B", "circle"), ("1,9,A", "no category")])
def test_a_broken_taxonomy_is_refused(tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"id,parent,name\n{rows}")
    with pytest.raises(adrank.InputError, match=message):
        read_taxonomy(tmp_path / "t.csv", None)


def test_a_taxonomy_categorises_ads(cli):
    Path("t.csv").write_text("name\nPets > Dogs\nAutomotive > Tyres\nTravel > Hotels")
    Path("ads.csv").write_text(
        "ad_id,title,categories\na,Puppy kibble,\nb,Winter tyres for your car,\nc,Puppy motel,Own"
    )
    cli("train", "--ads", "ads.csv", "--taxonomy", "t.csv", "-o", "m")
    ads_by_category = {
        name: [ad.ad_id for ad in adrank.load("m").rank(categories=[name]).ads]
        for name in ("pets", "Tyres", "Travel")
    }
    assert ads_by_category == {"pets": ["a"], "Tyres": ["b"], "Travel": []}


def test_ads_without_categories_get_those_of_similar_ads(market):
    hidden = pl.int_range(pl.len()) % 3 == 0
    model = adrank.train(ads=market.ads.with_columns(categories=pl.when(~hidden).then("categories")))
    truth = market.ads.filter(hidden).select("ad_id", "categories").rows()
    matches = sum(bool(model.rank(candidates=[ad], categories=[name]).ads) for ad, name in truth)
    assert matches > 0.8 * len(truth)


def test_real_pages_are_not_garbled(public_data):
    titles = [page_text(**read_page(path)).title for path in sorted(public_data.glob("pages/encodings/*"))]
    parts = ["巡演", "Vormarsch", "präsentiert", "体罰", "Gebühren", "武汉"]
    for title, part in zip(titles, parts, strict=True):
        assert part in title
