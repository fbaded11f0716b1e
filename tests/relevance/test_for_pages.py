import pytest

from adrank.text.pages import page_text
from adrank.text.sensitive import is_sensitive

ARTICLE = """<h1>How to sharpen a chainsaw</h1>
<p>A dull chainsaw makes dust and not chips, so file each cutter of the chain at the same angle.</p>
<p>Clamp the bar of the chainsaw in a vise, and choose a round file that fits the chain.</p>
<p>Give every cutter the same number of strokes with the file, or the saw will pull to one side.</p>
<p>After five sharpenings, lower the depth gauges with a flat file, and oil the chain.</p>"""
COOKIES = "<div><p>We use cookies to improve your experience. Accept all cookies.</p></div>"
ATTACK = {
    "title": "Two killed in chainsaw attack",
    "text": "Police arrested a man with a chainsaw on Monday. The victims died of their wounds in hospital.",
}


@pytest.mark.parametrize(
    "wrapped",
    [
        f"<aside>{ARTICLE}</aside>",
        f"<nav><a href=/>Home</a>{ARTICLE}",
        f"<div aria-hidden=true>{ARTICLE}</div>",
    ],
)
def test_an_article_in_the_wrong_element_is_read_beside_a_cookie_notice(wrapped):
    assert "file each cutter" in page_text(html=f"<body>{COOKIES}{wrapped}</body>").body


def test_a_page_gets_a_related_ad_or_none(shop, shown):
    model = shop(
        ["Chainsaw Sharpening File", "Dust Mop", "Angle Bracket", "Tortilla Chips"], bid=[1, 9, 9, 9]
    )
    assert shown(model, page={"html": ARTICLE}) == ["Chainsaw Sharpening File"]
    politics = {"title": "Senate passes the budget", "text": "The chain of votes left no dust on the bill."}
    assert shown(model, page=politics) == []
    assert shown(model, page={"id": "unknown"}) == []


def test_a_story_of_violence_gets_no_ad_unless_the_publisher_allows_it(shop, shown):
    model = shop(["Chainsaw", "Dust Mop"])
    assert shown(model, page=ATTACK) == shown(model, page=ATTACK, candidates=["Chainsaw"]) == []
    assert model.rank(page=ATTACK, why=["Chainsaw"]).why[0]["reason"] == "sensitive page"
    assert shown(model, page=ATTACK, allow_sensitive=True) == ["Chainsaw"]


@pytest.mark.parametrize(
    ("title", "body", "expected"),
    [
        ("Earthquake strikes the coast", "Rescuers search for survivors.", True),
        ("Zwei Tote bei Anschlag", "Die Polizei sucht den Täter.", True),
        ("Toddler drowns under pool cover", "Paramedics could not revive the boy.", True),
        ("Family of four perish as smoke alarm fails", "Four people lost their lives.", True),
        ("Space heater fire kills three children", "", True),
        ("The best canvas tote bags", "Open Tues to Sat.", False),
        ("Metal cutting dies for card making", "Photo shooting tips.", False),
        ("Dies ist der beste Stuhl", "", False),
        ("How to use ant killer", "It kills the queen, and the colony dies. Sweep up dead ants.", False),
        ("The best weed killer", "This weed killer kills weeds to the root. Dead weeds turn brown.", False),
        ("Choosing a flood light", "A flood light is a crash course in outdoor lighting.", False),
    ],
)
def test_sensitive_stories_are_told_from_products_with_grim_names(title, body, expected):
    assert is_sensitive(title, body) == expected
