"""What a server does, and says, when something around it fails."""

import asyncio
import os
import resource
import socket
from unittest.mock import Mock

import psycopg
import pytest
import uvicorn
from starlette.testclient import TestClient

from adrank.core.errors import InputError, Unavailable
from adrank.io.atomic import locked
from adrank.io.state import State
from adrank.server import connections, operations, supervisor
from adrank.server.connections import GuardedProtocol
from adrank.server.routes.direct import Answer
from adrank.server.screening import is_bot


def test_a_damaged_ledger_is_reported_without_waiting_for_a_click(start):
    server = start()
    assert server.health()["status"] == "ok"
    with server.state.database.exclusive() as connection:
        connection.exec_driver_sql("ALTER TABLE entries RENAME TO lost")
    server.until(lambda: server.health()["failing"] == ["ledger"])
    assert server.health()["status"] == "degraded" and server.ids() == ["a", "b", "c"]


def test_a_sync_that_is_stuck_is_reported_and_does_not_claim_to_be_live(start, cli, monkeypatch, tmp_path):
    def full_disk(*_, **__):
        raise InputError("No space left on device")

    server = start()
    (tmp_path / "ads.csv").write_text("ad_id,title,bid\nz,Red shoes,1\n")
    cli("ads", "sync", "ads.csv", "--state", "state")
    with monkeypatch.context() as patch, locked(server.state.folder / ".running"):
        patch.setattr(supervisor, "write_model", full_disk)
        patch.setattr(operations, "TROUBLE_SECONDS", 0.1)
        server.settle()
        assert server.health()["failing"] == ["index"]
        with pytest.raises(Unavailable, match="No space"):
            operations.wait_until_live(server.state)
    server.now += 2
    server.settle()
    assert server.health()["status"] == "ok" and server.ids() == ["z"]


def test_a_stalled_or_restarted_database_neither_holds_a_visitor_nor_loses_a_click(start, postgres):
    address = postgres.database()
    server = start(address)
    first, second, _ = server.rank()
    with psycopg.connect(address) as blocker:
        blocker.execute("LOCK TABLE entries")
        response = server.http.get(first["click_url"])
        assert (response.status_code, response.headers["adrank-reason"]) == (302, "unavailable")
        assert server.health()["failing"] == ["ledger"]
    server.until(lambda: server.spend())
    postgres.stop()
    postgres.start()
    assert server.http.get(second["click_url"]).headers["adrank-status"] == "accepted"


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://u:hunter2@127.0.0.1:{}/db",
        "postgresql://u:hunter2%zz@127.0.0.1:{}/db",
        "postgresql://u@127.0.0.1:{}/db?password=hunter2&sslmode=nonsense",
    ],
)
def test_a_database_password_is_never_printed(tmp_path, address):
    with socket.socket() as closed, pytest.raises((InputError, Unavailable)) as refusal:
        closed.bind(("127.0.0.1", 0))
        State.prepare(tmp_path / "state", address.format(closed.getsockname()[1]), None)
    assert "hunter2" not in str(refusal.value) and not refusal.value.__cause__


def test_an_untrusted_proxy_is_reported(start, caplog):
    server = start()
    proxy = TestClient(server.http.app, client=("10.1.2.3", 80), headers=server.http.headers)
    proxy.portal = server.http.portal
    proxy.get(server.rank()[0]["impression_url"], headers={"X-Forwarded-For": "203.0.113.1"})
    assert "--trusted-proxy 10.1.2.3" in caplog.text and server.health()["failing"] == ["proxy"]


@pytest.mark.parametrize(
    "agent",
    [
        "okhttp/4.12.0",
        "Dart/3.5 (dart:io)",
        "UnityPlayer/2022.3.10f1 (UnityWebRequest/1.0, libcurl/8.1.1-DEV)",
    ],
)
def test_an_app_is_no_bot(agent):
    assert not is_bot(agent) and is_bot(f"{agent} Googlebot/2.1")


def test_the_state_is_private_and_old_drafts_are_removed(start, tmp_path):
    (tmp_path / "state").mkdir(0o755)
    server = start()
    old, young = (server.state.models / f".{name}.part" for name in ("old", "young"))
    old.touch(0o600)
    young.touch(0o600)
    os.utime(old, (0, 0))
    server.rank()
    server.settle()
    assert young.exists() and not old.exists()
    folder = server.state.folder
    assert not [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]


def test_half_sent_requests_make_room_and_time_out(monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.5)
    monkeypatch.setattr(GuardedProtocol, "max_connections", 5)

    async def application(scope, receive, send):
        await Answer(200, b"", "text/plain").send(send)

    async def scenario():
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(
            uvicorn.Config(application, http=GuardedProtocol, lifespan="off", log_level="error")
        )
        serving = asyncio.create_task(server.serve([listener]))
        streams = []
        for text in [b"GET / HT"] * 9 + [b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"]:
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(text)
            streams.append((reader, writer))
            await asyncio.sleep(0.01)
        assert (await streams[-1][0].read()).startswith(b"HTTP/1.1 200")
        assert 0 < len(server.server_state.connections) <= 5
        await asyncio.sleep(0.5)
        GuardedProtocol.close_overdue()
        assert not server.server_state.connections
        for _, writer in streams:
            writer.close()
        server.should_exit = True
        await serving

    asyncio.run(scenario())


def test_reservations_are_shared_once_the_ledger_is_back(start, monkeypatch):
    server, other = start(), start()
    server.put("a", total_budget=0.6)
    with monkeypatch.context() as patch:
        patch.setattr(server.worker.reservations, "_write", Mock(side_effect=Unavailable("It is down.")))
        for user in range(120):
            server.rank(user_id=user, floor=0.6)
        server.until(lambda: "reservations" in server.worker.reporter.status.troubles)
    server.until(lambda: other.why("a") == "reserved" and not server.worker.reporter.status.troubles)


def test_the_limit_on_open_files_is_raised():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
    try:
        allowed = connections.raise_file_limit()
        assert min(512, hard - 1) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] > allowed
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_room_to_open_the_ledger_is_kept_for_a_start_on_a_full_disk(tmp_path, monkeypatch):
    reserve = State.prepare(tmp_path, None, None).folder / ".reserve"
    assert reserve.stat().st_size > 32 * 2**10
    monkeypatch.setattr("shutil.disk_usage", lambda _: Mock(free=0))
    State.prepare(tmp_path, None, None)
    assert not reserve.exists()
