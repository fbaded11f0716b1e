"""Runs every example of the manual, in a folder where a small demo has run."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from adrank.cli import market
from adrank.cli.main import main

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.S)
# What an example with a server must print, by something that only it does.
OUTCOMES = {
    "/v1/click/": "adrank-status: accepted",
    "POST preview": '"reason":"shown"',
    "products sync": '"query":"hiking boots","impressions":0,"clicks":1,"spend":0.01,'
    '"orders":1,"sales":80.0,"halo_sales":18.0',
}


def examples():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for number, (language, code) in enumerate(CODE_BLOCK.findall(page.read_text("utf-8"))):
            if "pip install" not in code:
                yield pytest.param(language, code, id=f"{page.stem}-{number}")


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(market, "DEMO_REQUESTS", 2_000)
        patch.setattr(market, "DEMO_ADS", 300)
        main(["demo", str(folder / "adrank-demo")])
    return folder


def run_with_server(code):
    """Runs a script that starts a server in the background, on a free port. Returns its output."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = code.replace("8080", str(listener.getsockname()[1]))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "no_proxy": "*",
    }
    script = f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{code}"
    return subprocess.check_output(["bash", "-ec", script], env=environment, text=True, timeout=200)


def adrank_commands(code):
    """Runs a script, but yields the folder and arguments of each adrank command instead of running it."""
    script = f'adrank() {{ printf \'%s\\t\' "$PWD" "$@"; echo; }}\n{code}'
    for line in subprocess.check_output(["bash", "-ec", script], text=True).splitlines():
        folder, *arguments, _ = line.split("\t")
        yield folder, arguments


@pytest.mark.parametrize(("language", "code"), list(examples()))
def test_an_example_runs(language, code, demo_folder, cli, monkeypatch):
    monkeypatch.chdir(demo_folder)
    if language == "python":
        exec(code, {})
    elif "&" in code:
        (outcome,) = (OUTCOMES[sign] for sign in OUTCOMES if sign in code)
        assert outcome in run_with_server(code)
    else:
        # Commands run in this process, which saves starting Python for each.
        for folder, arguments in adrank_commands(code):
            monkeypatch.chdir(folder)
            assert cli(*arguments)
