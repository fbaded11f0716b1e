import ast
import subprocess
import sys
from pathlib import Path

import adrank

# A package imports only from lines below its own.
LAYERS = [
    "cli",
    "api server",
    "evaluation simulate",
    "training",
    "decision",
    "models",
    "features",
    "index keywords relevance social",
    "events",
    "billing",
    "catalog",
    "learn text metrics",
    "io",
    "core",
]
DEPTH = {package: depth for depth, line in enumerate(LAYERS) for package in line.split()}


def test_packages_import_downward_only():
    upward = []
    root = Path(adrank.__file__).parent
    for path in root.glob("*/**/*.py"):
        home = path.relative_to(root).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            for name in names:
                top, package, *_ = [*name.split("."), "cli"]
                if top == "adrank" and package != home and DEPTH[package] <= DEPTH[home]:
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
