import asyncio
import json
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect

import adrank
from adrank.core.errors import Unavailable
from adrank.server import decisions
from adrank.server.journal import ServedRequest

KEY = {"Authorization": "Bearer key"}


def test_only_health_and_hits_need_no_key(start):
    http = start().http
    described = http.get("/openapi.json", headers=KEY).json()["paths"]
    routes = [(method, path) for path, operations in described.items() for method in operations]
    wrong_key = {"Authorization": "Bearer ké".encode()}
    public = {
        path
        for method, path in [*routes, ("get", "/"), ("get", "/openapi.json")]
        for headers in ({}, wrong_key)
        if http.request(method, path, headers=headers).status_code != 401
    }
    assert public == {"/health", "/v1/click/{token}", "/v1/impression/{token}"}
    assert public == {path for method, path in routes if "security" not in described[path][method]}
    assert http.get("/schema/openapi.json").status_code == 404


def test_http_gives_pythons_decision_and_its_floor_can_only_rise(start, shoes):
    server = start(floor=0.3)
    expected = adrank.load(shoes).rank("red shoes", floor=0.3, explain=True).to_dict()["ads"]
    for ad, from_python in zip(server.rank(floor=0, explain=True, slots=None), expected, strict=True):
        assert ad.items() >= from_python.items()
    assert server.ids(floor=0.7) == ["a"]
    assert "adrank_decisions_total 2.0" in server.http.get("/metrics", headers=KEY).text


def test_bodies_past_a_limit_are_refused(start):
    http = start().http
    for path, body, status, message in [
        ("rank", b"{", 400, "not valid"),
        ("rank", b'{"query": "\xff"}', 400, "not valid"),
        ("rank", b"[" * 100_000, 400, "not valid"),
        ("rank", b'{"slots": 101}', 400, "slots"),
        ("rank", b'{"querry": "a"}', 400, "querry"),
        ("rank", b'{"page": {"html": "%s"}}' % (b"<div>" * 20_000), 400, "nests"),
        ("rank", b" " * 9_000_000, 413, "bytes"),
        ("events", iter([b" " * 700_000] * 2), 413, "bytes"),
        ("events", b'{"events": [%s]}' % b",".join([b'{"type": "click", "token": ""}'] * 1_001), 400, "1000"),
    ]:
        response = http.post(f"/v1/{path}", content=body, headers=KEY)
        assert response.status_code == status and message in response.json()["error"]


def test_overload_is_refused_and_not_queued(start, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_WAITING_REQUESTS", 70)
    server = start()

    async def burst():
        ranks = (server.worker.decisions.rank(ServedRequest()) for _ in range(100))
        return await asyncio.gather(*ranks, return_exceptions=True)

    assert Counter(map(type, server.http.portal.call(burst))) == {adrank.Decision: 70, Unavailable: 30}


def test_a_hard_kill_loses_no_acknowledged_click_and_exceeds_no_budget(launch, ledger):
    """Two workers on SQLite, or two servers on PostgreSQL."""
    shared = ["--workers", 1, "--ledger", ledger]
    servers = [launch(*shared, folder=name) for name in "ab"] if ledger else [launch("--workers", 2)]
    first, last = (server.ready() for server in (servers[0], servers[-1]))
    first.put("a", total_budget=30)
    ads = [ad for user in range(150) for ad in first.rank(slots=2, user_id=user)]
    accepted = Counter()
    enough = threading.Event()

    def click_all(server):
        for ad in ads:
            try:
                body = {"events": [{"type": "click", "token": ad["token"]}]}
                (result,) = server.http.post("/v1/events", json=body, headers=KEY).json()["results"]
            except httpx.TransportError:
                return
            accepted[ad["token"]] += result["status"] == "accepted"
            if len(accepted) > 40:
                enough.set()

    with ThreadPoolExecutor(6) as pool:
        running = [pool.submit(click_all, server) for server in (first, last) * 3]
        assert enough.wait(30)
        first.kill()
    for client in running:
        client.result()
    acknowledged = [ad for ad in ads if accepted[ad["token"]]]
    assert max(accepted.values()) == 1 and sum(row["clicks"] for row in first.spend().values()) >= len(
        acknowledged
    )
    first.launch()
    assert set(first.ready().send("click", *acknowledged)) == {"duplicate"}
    first.send("click", *ads)
    assert {name: row["spend"] for name, row in last.spend().items()} == {"first": 30, "=second": 30}
    last.put("c", bid=7)
    time.sleep(1)
    assert all(
        first.http.post("/v1/rank", json={}, headers=KEY | {"Connection": "close"}).json()["ads"][0]["bid"]
        == 7
        for _ in range(8)
    )
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait(20) == 0


def test_the_console_and_the_links_in_a_browser(launch, request):
    server = launch("--workers", 1, "--trusted-proxy", "10.0.0.0/8").ready()
    server.put("a", title="Red shoes with <img src=x onerror=document.title='run'>", daily_budget=100, bid=9)
    statuses = [
        server.http.get(server.rank()[0]["click_url"], headers={"X-Forwarded-For": chain}).headers[
            "adrank-status"
        ]
        for chain in ("203.0.113.1", "198.51.100.9, 203.0.113.1", "203.0.113.2")
    ]
    assert statuses == ["accepted", "rejected", "accepted"]
    page = request.getfixturevalue("browser_page")
    page.goto(str(server.http.base_url))
    for key, place, text in (("wrong", "#problem", "That key is wrong"), ("key", "#spend", "100.00")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator(place)).to_contain_text(text)
    page.fill("#query", "red shoes")
    page.press("#query", "Enter")
    expect(page.locator("#results")).to_contain_text("<img src=x")
    expect(page.locator("#results")).to_contain_text("The next ad")
    assert page.title() == "adrank" and "2" in page.inner_text("#traffic")
    check_that_a_prefetched_link_is_billed_when_clicked(server, page)


def check_that_a_prefetched_link_is_billed_when_clicked(server, page):
    base = str(server.http.base_url)
    server.put("a", url=f"{base}/health")
    link = server.rank(user_id="reader")[0]["click_url"]
    before = server.spend()["first"]["clicks"]
    rules = json.dumps({"prefetch": [{"urls": [link]}]})
    page.goto(f"{base}/health")
    page.set_content(f'<script type="speculationrules">{rules}</script><a href="{link}">Ad</a>')
    server.until(lambda: 'reason="prefetch"' in server.http.get("/metrics", headers=KEY).text)
    assert server.spend()["first"]["clicks"] == before
    page.click("a")
    expect(page.locator("body")).to_contain_text("status")
    assert server.spend()["first"]["clicks"] == before + 1


def test_a_folder_with_other_models_or_a_busy_port_is_refused(cli, shoes, tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(shoes, tmp_path / "models")
    assert "new folder" in cli("serve", shoes, "--state", ".", code=2)
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        assert "--port" in cli("serve", shoes, "--port", other.getsockname()[1], "--workers", 2, code=2)
