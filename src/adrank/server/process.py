"""Starts the workers, starts them again if they die, and keeps the state meanwhile."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import logger, say, warn
from adrank.io.atomic import locked
from adrank.io.state import State
from adrank.server.settings import CONNECTIONS, Settings

STEP_SECONDS, GRACE_SECONDS = 0.2, 10
_SPAWN = multiprocessing.get_context("spawn")


def serve(model: Path, settings: Settings, host: str, port: int, workers: int, has_public_url: bool) -> None:
    """Returns after SIGINT or SIGTERM, once the requests in flight are answered."""
    state, stop = State(settings.state), threading.Event()
    with ExitStack() as stack:
        if not stack.enter_context(locked(state.folder / ".running", wait=2.0)):
            raise InputError(
                f"{state.folder}: another server uses it. Stop that one, or give it more --workers."
            )
        sockets = [stack.enter_context(one) for one in _listeners(host, port, workers)]
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        address = f"http://{f'[{shown}]' if ':' in shown else shown}:{sockets[0].getsockname()[1]}"
        settings = settings if has_public_url else replace(settings, public_url=address)
        counters = state.folder / ".metrics"
        _empty(counters)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(counters)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        state.api_key()
        crew = [WorkerProcess(settings, one) for one in sockets]
        stack.callback(_stop, crew)
        # The workers import while this does.
        from adrank.server.supervisor import Supervisor

        supervisor = Supervisor(state, model)
        supervisor.start(settings.clock())
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, lambda *_: stop.set())
        threading.Thread(target=_keep, args=(supervisor, settings, stop), daemon=True).start()
        for hand in crew:
            hand.pipe.send(True)
        ready = False
        while not stop.wait(STEP_SECONDS if ready else 0.02):
            for number, hand in enumerate(crew):
                if not hand.process.is_alive():
                    if not ready:
                        raise Unavailable("A worker could not start. What it printed says why.")
                    warn("A worker ended with %s, and is started again.", hand.process.exitcode)
                    crew[number] = WorkerProcess(settings, sockets[number])
                    crew[number].pipe.send(True)
            if not ready and (ready := all(hand.pipe.poll() for hand in crew)):
                where = "ADRANK_API_KEY" if os.environ.get("ADRANK_API_KEY") else state.folder / "api-key"
                say("Listening on %s with %s workers. The key is in %s", address, workers, where)


def _empty(folder: Path) -> None:
    folder.mkdir(0o700, exist_ok=True)
    for path in folder.glob("*.db"):
        path.unlink()


def _keep(supervisor: Any, settings: Settings, stop: threading.Event) -> None:
    trouble = ""
    while not stop.wait(2 if trouble else STEP_SECONDS):
        try:
            supervisor.step(settings.clock())
            trouble = ""
        except Exception as error:
            if not trouble:
                (warn if isinstance(error, Unavailable | InputError | OSError) else logger.exception)(
                    "%s", error
                )
            trouble = repr(error)


def _listeners(host: str, port: int, count: int) -> list[socket.socket]:
    """Linux spreads connections evenly over sockets on one port. On one socket, one worker takes most."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # Bound alone first, or a second server would silently share the port.
        alone = _bound(family, address, socket.SO_REUSEADDR)
        if count == 1 or sys.platform != "linux":
            return [alone] * count
        with alone:
            address = alone.getsockname()
        return [_bound(family, address, socket.SO_REUSEADDR, socket.SO_REUSEPORT) for _ in range(count)]
    except (OSError, OverflowError) as error:
        raise InputError(
            f"{host}:{port} cannot be listened on ({error}). Choose another --host or --port."
        ) from error


def _bound(family: int, address: Any, *options: int) -> socket.socket:
    """Its worker listens on it once it is warm. Until then, connections are refused and not kept waiting."""
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    for option in options:
        bound.setsockopt(socket.SOL_SOCKET, option, 1)
    bound.bind(address)
    return bound


class WorkerProcess:
    """A worker's process."""

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self.pipe, theirs = _SPAWN.Pipe()
        self.process = _SPAWN.Process(target=_work, args=(settings, listener, theirs))
        self.process.start()


def _stop(crew: list[WorkerProcess]) -> None:
    for hand in crew:
        hand.process.terminate()
    deadline = time.monotonic() + GRACE_SECONDS + 5
    for hand in crew:
        hand.process.join(max(deadline - time.monotonic(), 0))
        hand.process.kill()


def _work(settings: Settings, listener: socket.socket, pipe: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)
    logging.basicConfig(format="%(message)s")
    logger.setLevel(logging.INFO)
    import uvicorn

    from adrank.server.routes import application
    from adrank.server.worker import Worker

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            gc.freeze()
            if self.started:
                pipe.send(True)

    pipe.recv()
    # The ledger's thread waits this long for the interpreter after each statement.
    sys.setswitchinterval(0.0005)
    config = uvicorn.Config(
        application(Worker(settings)),
        log_level="error",
        access_log=False,
        server_header=False,
        ws="none",
        forwarded_allow_ips=list(settings.trusted_proxies),
        limit_concurrency=CONNECTIONS,
        backlog=CONNECTIONS,
        # Longer than nginx keeps an idle connection, so that it never sends on one that is being closed.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    Server(config).run([listener])
