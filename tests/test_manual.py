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
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, (language, code) in enumerate(
        re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S)
    )
    if "pip install" not in code
]


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(market, "DEMO_REQUESTS", 2_000), patch.setattr(market, "DEMO_ADS", 300)
        main(["demo", str(folder / "adrank-demo")])
    return folder


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(language, code, demo_folder, cli, monkeypatch):
    monkeypatch.chdir(demo_folder)
    if language == "python":
        exec(code, {})
    elif "&" in code:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            code = code.replace("8080", str(listener.getsockname()[1]))
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "no_proxy": "*",
        }
        script = f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{code}"
        output = subprocess.check_output(["bash", "-ec", script], env=environment, text=True, timeout=200)
        assert "adrank-status: accepted" in output
    else:
        # The shell does its part and prints each command, which then runs in this process, to save its start.
        script = f'adrank() {{ printf \'%s\\t\' "$PWD" "$@"; echo; }}\n{code}'
        commands = subprocess.check_output(["bash", "-ec", script], text=True).splitlines()
        for folder, *arguments, _ in (line.split("\t") for line in commands):
            monkeypatch.chdir(folder)
            assert cli(*arguments)
