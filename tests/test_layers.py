import ast
import subprocess
import sys
from pathlib import Path

import adrank

# A package imports only from lines below its own.
LAYERS = [
    "cli",
    "serve",
    "reports simulate",
    "training",
    "model",
    "features",
    "retrieval social",
    "keywords",
    "learn auction metrics text",
    "store",
    "data",
    "runtime",
]
DEPTH = {package: depth for depth, line in enumerate(LAYERS) for package in line.split()}


def test_packages_import_downward_only():
    upward = []
    for path in Path(adrank.__file__).parent.glob("*/*.py"):
        own = path.parent.name
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            for name in names:
                top, package, *_ = [*name.split("."), "cli"]
                if top == "adrank" and package != own and DEPTH[package] <= DEPTH[own]:
                    upward.append((path.name, name))
    assert not upward


def loaded_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_the_command_starts_without_heavy_libraries():
    assert not loaded_after("import adrank.cli.main") & {"numpy", "numba", "polars"}


def test_ranking_needs_no_training_library(model, tmp_path):
    model.save(tmp_path / "m")
    loaded = loaded_after(
        f"import adrank; assert adrank.load({str(tmp_path / 'm')!r}).rank(query='dog food').ads"
    )
    assert not loaded & {"polars", "lightgbm", "sklearn", "matplotlib"}
