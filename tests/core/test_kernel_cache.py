import os
import shutil
import subprocess
import sys
from pathlib import Path

import adrank

CALLER = """
from adrank.callee import amount
from adrank.core.kernels import kernel

@kernel
def doubled():
    return 2 * amount()
"""
CALLEE = """
from adrank.core.kernels import leaf

@leaf
def amount():
    return {}
"""


def test_a_change_in_another_file_is_never_run_from_the_cache(tmp_path):
    package = tmp_path / "adrank"
    source = Path(adrank.__file__).parent
    shutil.copytree(source / "core", package / "core", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    command = [sys.executable, "-B", "-c", "from adrank.caller import doubled; print(doubled())"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for amount in (1, 21):
        (package / "callee.py").write_text(CALLEE.format(amount))
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == 2 * amount
    assert len(list(tmp_path.glob("cache/*/*caller*.nbi"))) == 1
