"""Starts servers on loopback for the benchmarks, and loads them with wrk."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

HERE = Path(__file__).parent
KEY = {"Authorization": "Bearer key"}
SECONDS = 10


@contextmanager
def running(command, folder, python=sys.executable):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = os.environ | {"ADRANK_API_KEY": "key", "GLUE_FOLDER": str(folder), "OMP_NUM_THREADS": "1"}
    arguments = list(map(str, [python, "-m", *command, "--port", port]))
    process = subprocess.Popen(
        arguments, env=environment, cwd=HERE, start_new_session=True, stderr=subprocess.DEVNULL
    )
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=KEY, trust_env=False, timeout=200
        ) as http:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    http.get("/health")
                    break
                time.sleep(0.1)
            yield http, process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wrk(http, lines, connections=64, seconds=SECONDS, click_every="", pause_ms=""):
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout",
        "10s",
        "-s",
        HERE / "load.lua",
        str(http.base_url),
        "--",
        lines,
        str(click_every),
        str(pause_ms),
    ]
    requests, took, p99, failed = map(
        float, subprocess.check_output(command, text=True).splitlines()[-1].split()
    )
    return {
        "a second": round(requests / took),
        "p99 ms": round(p99, 1),
        "failed": int(failed),
        "requests": int(requests),
    }
