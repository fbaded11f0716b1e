import copy
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from starlette.testclient import TestClient

import adrank
from adrank.billing.spending import spending
from adrank.events.history import with_served
from adrank.io.state import State
from adrank.server.app import application
from adrank.server.settings import Settings
from adrank.server.status import StatusBoard
from adrank.server.supervisor import Supervisor
from adrank.server.worker import Worker

BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"}
KEY = {"Authorization": "Bearer key"}
# 2026-03-14 at noon, in UTC.
NOON = 1_773_489_600.0
# With one title every ad has the same click rate, so each pays the next bid.
ADS = pl.DataFrame(
    {
        "ad_id": ["a", "b", "c"],
        "title": "Red shoes",
        "url": ["https://a.example/x?y=1", "https://b.example/?click={token}", "javascript:alert(1)"],
        "bid": [1.0, 0.6, 0.2],
        "campaign_id": ["first", "=second", None],
    }
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Postgres:
    def __init__(self, programs, folder):
        self.programs = programs
        self.folder = folder
        self.port = free_port()
        self.made = 0
        # It refuses to run as root.
        self.user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self.user:
            shutil.chown(folder, "nobody")
        self.run("initdb", "--no-sync", "-A", "trust", "-U", "adrank", "-E", "UTF8", "--locale", "C")

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", self.folder, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self.user)

    def start(self):
        self.run("pg_ctl", "-o", f"-p {self.port} -h 127.0.0.1 -k ''", "-l", "log", "start")

    def stop(self):
        self.run("pg_ctl", "-m", "immediate", "stop")

    def database(self):
        import psycopg

        self.made += 1
        address = f"postgresql://adrank@127.0.0.1:{self.port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE ledger{self.made}")
        return f"{address}/ledger{self.made}"


@pytest.fixture(scope="session")
def postgres():
    initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed, so the ledger is tested on SQLite only")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).parent, folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request):
    return request.getfixturevalue("postgres").database() if request.param == "postgres" else None


class Calls:
    """What a publisher does, through `self.http`."""

    until = staticmethod(until)
    key = KEY

    def rank(self, **request):
        response = self.http.post("/v1/rank", json={"query": "red shoes"} | request, headers=KEY)
        assert response.status_code == 200, response.text
        return response.json()["ads"]

    def ids(self, **request):
        return [ad["ad_id"] for ad in self.rank(**request)]

    def send(self, kind, *ads, **fields):
        events = [{"type": kind, "token": ad["token"], **fields} for ad in ads]
        response = self.http.post("/v1/events", json={"events": events}, headers=KEY)
        assert response.status_code == 200, response.text
        return [result["reason"] or result["status"] for result in response.json()["results"]]

    def send_events(self, *events):
        results = self.call("POST", "events", events=events)["results"]
        return [result["reason"] or result["status"] for result in results]

    def report(self, by, *columns):
        """Returns some columns of each row of a report, by the row's first column."""
        rows = self.call("GET", f"reports?by={by}")["rows"]
        return {next(iter(row.values())): [row[column] for column in columns] for row in rows}

    def with_key(self, role, advertiser=None):
        """Returns a client that has a new key."""
        made = self.call("POST", "keys", role=role, advertiser_id=advertiser)
        client = copy.copy(self)
        client.key = {"Authorization": f"Bearer {made['key']}"}
        client.key_id = made["id"]
        return client

    def add_seller(self, advertiser, *products, balance=100):
        """Returns the client of a prepaid seller who has these products, all of them red shoes."""
        seller = self.with_key("advertiser", advertiser)
        self.call("POST", f"advertisers/{advertiser}/top-ups", amount=balance, reference="first")
        fields = {"advertiser_id": advertiser, "title": "Red shoes", "url": f"https://{advertiser}.example/"}
        self.call("PUT", "products", products=[fields | {"product_id": name} for name in products])
        return seller

    def call(self, method, path, status=200, /, **fields):
        """Returns the answer, or its message if an error is expected."""
        body = fields if method in ("PUT", "POST") else None
        response = self.http.request(method, f"/v1/{path}", json=body, headers=self.key)
        assert response.status_code == status, response.text
        if status != 204:
            return response.json()["error"] if status >= 400 else response.json()
        return None

    def put(self, ad_id, /, **fields):
        return self.call("PUT", f"ads/{ad_id}", **fields)

    def why(self, ad_id, **request):
        request = {"query": "red shoes", "why": [ad_id]} | request
        (answer,) = self.call("POST", "preview", **request)["why"]
        return answer["reason"]

    def click_until_gone(self, ad_id):
        """Clicks an ad for as long as it is shown."""
        for _ in range(100):
            shown = [ad for ad in self.rank(slots=9) if ad["ad_id"] == ad_id]
            if not shown:
                return
            self.send("click", *shown)
            self.settle()
        raise AssertionError(f"{ad_id} is still shown")

    def health(self):
        return self.http.get("/health").json()

    def spend(self, by="campaign"):
        return {next(iter(row.values())): row for row in spending(self.state.database, [by])}


class Server(Calls):
    """A worker in this process, on a clock that the test sets."""

    def __init__(self, stack, folder, model, ledger, zone, currency, options):
        self.now = NOON
        self.model = model
        self.state = State.prepare(folder, ledger, zone, currency)
        defaults = {"explore": 0.0, "public_url": "http://testserver"}
        settings = Settings(str(folder), **defaults | options, clock=lambda: self.now)
        StatusBoard.reset(self.state, workers=2)
        self.supervisor = Supervisor(settings, model)
        self.supervisor.start()
        self.worker = Worker(settings)
        client = TestClient(application(self.worker), follow_redirects=False, headers=BROWSER)
        self.http = stack.enter_context(client)

    def settle(self):
        """Does now what the server does within a second."""
        for _ in range(2):
            self.supervisor.step(self.now)
        self.http.portal.call(self.worker.follow_deployment)
        self.http.portal.call(self.worker.after_edit)
        self.worker.log.flush(self.now)

    def training_rows(self):
        self.settle()
        return pl.concat(with_served(self.state.folder, now=self.now + 10).log).collect()

    @property
    def model_name(self):
        return self.http.get("/health").json()["model"]


@pytest.fixture(scope="session")
def shoes(tmp_path_factory):
    path = tmp_path_factory.mktemp("shoes") / "shoes.adrank"
    adrank.train(ads=ADS).save(path)
    return path


@pytest.fixture
def start(tmp_path, shoes, monkeypatch):
    monkeypatch.setenv("ADRANK_API_KEY", "key")
    shutil.copy(shoes, tmp_path / "model")
    with ExitStack() as stack:

        def run(ledger=None, zone=None, folder="state", model=tmp_path / "model", currency=None, **options):
            return Server(stack, tmp_path / folder, model, ledger, zone, currency, options)

        yield run


@pytest.fixture
def browser_page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed, so nothing is tested in a browser")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium).new_page(user_agent=BROWSER["User-Agent"])


class Process(Calls):
    """The command itself."""

    def __init__(self, folder, model, options):
        self.port = free_port()
        self.folder = folder
        self.command = [
            sys.executable,
            "-m",
            "adrank",
            "serve",
            model,
            "--state",
            folder,
            "--port",
            self.port,
            *options,
        ]
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", headers=BROWSER, trust_env=False, timeout=100
        )
        self.launch()

    def launch(self):
        environment = os.environ | {"ADRANK_API_KEY": "key"}
        self.process = subprocess.Popen(list(map(str, self.command)), env=environment, start_new_session=True)

    def ready(self):
        def answers():
            assert self.process.poll() is None
            try:
                return self.http.get("/health").status_code == 200
            except httpx.TransportError:
                return False

        until(answers, 200)
        self.state = State(self.folder)
        return self

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@pytest.fixture
def launch(tmp_path, shoes):
    with ExitStack() as stack:

        def run(*options, folder="state"):
            process = Process(tmp_path / folder, shoes, ["--explore", "0", *options])
            stack.callback(process.kill)
            stack.callback(process.http.close)
            return process

        yield run
