"""A compile cache that is damaged, or cannot be written, costs time and nothing else."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradfit
from gradfit.runtime.compiled.jit import compiled_sources

# One kernel with two signatures, and one callback. It prints their results and what was compiled.
SCRIPT = """
import resource, shutil, sys
import numpy as np
from numba.core import event
from gradfit.runtime.compiled.jit import callback, kernel

@kernel
def total(values):
    return values.sum()

def double(value):
    return 2 * value

if "full" in sys.argv:  # There is room for an index, and not for code.
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
if "closed" in sys.argv:  # A file in the folder's place stops even a user whom permissions do not.
    shutil.rmtree(total._cache.cache_path)
    open(total._cache.cache_path, "w").close()
with event.install_recorder("numba:compile") as compiles:
    arrays = [np.arange(4.0), np.arange(5, dtype=np.int8)]
    order = -1 if "reversed" in sys.argv else 1
    sums = [total(values) for values in arrays[::order]][::order]
    print(*sums, callback(double, "float64(float64)", True).ctypes(4), bool(compiles.buffer))
"""
COMPILED, LOADED = "6.0 10 8.0 True", "6.0 10 8.0 False"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the script limits its files' size")


def run(script, cache, *arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, script, *arguments]
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    (path := tmp_path_factory.mktemp("script") / "script.py").write_text(SCRIPT)
    assert run(path, path.parent / "cache") == COMPILED
    return path


@pytest.fixture
def cache(script, tmp_path):
    return shutil.copytree(script.parent / "cache", tmp_path / "cache")


def zeroed(content):
    """The pickle around the machine code stays valid."""
    start = max(content.find(b"\x7fELF"), 0)
    return content[:start] + bytes(600) + content[start + 600 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "zeroed": zeroed,
}


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", "empty"), ("nbi", "garbage"), ("nbc", "truncated"), ("nbc", "zeroed")],
)
def test_damaged_files_are_replaced(script, cache, suffix, damage):
    for path in cache.rglob(f"*.{suffix}"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [run(script, cache), run(script, cache)] == [COMPILED, LOADED]


def test_a_folder_that_can_no_longer_be_written(script, cache):
    assert run(script, cache, "closed") == COMPILED


def test_a_full_disk_leaves_no_signature_with_the_code_of_another(script, cache):
    for path in cache.rglob("*.nbi"):
        path.unlink()
    assert run(script, cache, "full", "reversed") == COMPILED
    assert run(script, cache) == COMPILED


def test_an_edit_to_any_compiled_function_changes_the_digest():
    compiles = re.compile(r"^@(kernel|helper|operation)\b|cached=True", re.MULTILINE)
    sources = Path(gradfit.__file__).parent.rglob("*.py")
    found = {path for path in sources if compiles.search(path.read_text("utf-8"))}
    assert found
    assert found <= set(compiled_sources())
