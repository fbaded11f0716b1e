import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "adrank"
CODE_SUFFIXES = {".py", ".typed", ".html"}


def test_licence_files_exist_and_every_shipped_data_file_is_named_in_a_notice():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = {ROOT / name for name in project["license-files"]}
    assert [path for path in listed if not path.is_file()] == []

    files = [path for path in PACKAGE.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts]
    data_files = [path for path in files if path.suffix not in CODE_SUFFIXES and path.name != "NOTICE"]
    assert data_files
    for path in data_files:
        notice = path.with_name("NOTICE")
        assert notice in listed, path
        assert path.name in notice.read_text("utf-8")
        if path.name.startswith("LICENSE"):
            assert path in listed
