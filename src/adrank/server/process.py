"""A server's processes. The first starts a supervisor and the workers, and starts again any that dies.

On Linux it loads the libraries and the kernels once and then forks, so that the workers share that memory.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import logger, say, warn
from adrank.io.atomic import locked
from adrank.io.state import State
from adrank.server.deployment import published
from adrank.server.listening import Address, listeners
from adrank.server.settings import MAX_CONNECTIONS, Settings
from adrank.server.status import SUPERVISOR, StatusBoard

STEP_SECONDS = 0.2
TICKS_A_SECOND = 10  # uvicorn's
GRACE_SECONDS = 10
# A younger draft may be that of a command that still runs.
YOUNG_DRAFT_SECONDS = 5
# On macOS the system's libraries do not survive a fork.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class Child:
    """A process that reports through a pipe that it is ready, or what went wrong."""

    def __init__(self, name: str, target: Callable[[Connection], None]) -> None:
        self.name = name
        self._target = target
        self.start()

    def start(self) -> None:
        self._pipe, theirs = _CONTEXT.Pipe(duplex=False)
        self.process = _CONTEXT.Process(target=_run_child, args=(self._target, theirs))
        self.process.start()
        theirs.close()

    def wait_until_ready(self) -> None:
        try:
            error = self._pipe.recv()
        except EOFError:
            error = Unavailable(f"{self.name} could not start. What it printed says why.")
        if error:
            raise error


def serve(model: Path | None, settings: Settings, address: Address, workers: int) -> None:
    """Returns after SIGINT or SIGTERM, once the requests in flight are answered."""
    state = State(settings.state)
    with ExitStack() as stack:
        if not stack.enter_context(locked(state.folder / ".running", wait=2.0)):
            raise InputError(
                f"{state.folder}: another server uses it. Stop that one, or give it more --workers."
            )
        sockets = [stack.enter_context(listener) for listener in listeners(address, workers)]
        url = address.url(sockets[0])
        settings = replace(settings, public_url=settings.public_url or url)
        state.remove_drafts(time.time() - YOUNG_DRAFT_SECONDS)
        state.api_key()
        StatusBoard.reset(state, workers)
        children: list[Child] = []
        stack.callback(_stop, children)
        # Both signals end this process by way of the clean-up above.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            children.append(Child("The supervisor", partial(_supervise, settings, model)))
            _preload(state, children[0])
            for slot, listener in enumerate(sockets, SUPERVISOR + 1):
                children.append(Child("A worker", partial(_work, settings, slot, listener)))
            for worker in children[1:]:
                worker.wait_until_ready()
            where = "ADRANK_API_KEY" if os.environ.get("ADRANK_API_KEY") else state.folder / "api-key"
            say("Listening on %s with %s workers. The key is in %s", url, workers, where)
            _keep_alive(children)


def _preload(state: State, supervisor: Child) -> None:
    """Loads what the workers will share. It imports while the supervisor indexes."""
    import uvicorn  # noqa: F401

    import adrank.server.app  # noqa: F401
    from adrank.models.file import read_model
    from adrank.server.screening import is_bot
    from adrank.server.warming import warm

    is_bot("a browser")
    supervisor.wait_until_ready()
    for file in published(state).files.values():
        warm(read_model(state.folder / file).artifact)
    gc.collect()
    # A collection writes to every object that it visits, which would copy its page into each worker.
    gc.freeze()


def _keep_alive(children: list[Child]) -> None:
    while True:
        time.sleep(STEP_SECONDS)
        for child in children:
            if not child.process.is_alive():
                warn("%s ended with %s, and is started again.", child.name, child.process.exitcode)
                child.start()


def _stop(children: list[Child]) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + GRACE_SECONDS + 5
    for child in children:
        child.process.join(max(deadline - time.monotonic(), 0))
        child.process.kill()


def _run_child(target: Callable[[Connection], None], pipe: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.set_threshold(100_000)
    if not logger.handlers:
        logging.basicConfig(format="%(message)s")
        logger.setLevel(logging.INFO)
    try:
        target(pipe)
    except (InputError, Unavailable) as error:
        pipe.send(error)


def _supervise(settings: Settings, model: Path | None, pipe: Connection) -> None:
    from adrank.server.supervisor import Supervisor

    supervisor = Supervisor(settings, model)
    supervisor.start()
    pipe.send(None)
    while True:
        time.sleep(STEP_SECONDS)
        supervisor.step(settings.clock())


def _work(settings: Settings, slot: int, listener: socket.socket, pipe: Connection) -> None:
    import uvicorn

    from adrank.server.app import application
    from adrank.server.connections import GuardedProtocol, raise_file_limit
    from adrank.server.worker import Worker

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            gc.freeze()
            if self.started:
                pipe.send(None)

        async def on_tick(self, counter: int) -> bool:
            if counter % TICKS_A_SECOND == 0:
                GuardedProtocol.close_overdue()
            return await super().on_tick(counter)

    GuardedProtocol.max_connections = raise_file_limit()
    # The ledger's thread waits this long for the interpreter after each statement.
    sys.setswitchinterval(0.0005)
    config = uvicorn.Config(
        application(Worker(settings, slot)),
        log_level="error",
        access_log=False,
        server_header=False,
        ws="none",
        lifespan="on",
        proxy_headers=False,
        http=GuardedProtocol,
        # This is reached only if every connection is waiting for its answer.
        limit_concurrency=GuardedProtocol.max_connections + 2,
        backlog=MAX_CONNECTIONS,
        # Longer than nginx keeps an idle connection, so that it never sends on one that is being closed.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    Server(config).run([listener])
