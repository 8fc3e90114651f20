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
from gradfit.runtime.compiled.cache import compiled_sources

# One kernel with two signatures, and one callback. It prints their results and what was compiled.
SCRIPT = """
import ctypes, resource, shutil, sys
import numpy as np
from numba.core import event
from gradfit.runtime.compiled import cache
from gradfit.runtime.compiled.jit import callback, kernel

@kernel
def total(values):
    return values.sum()

def double(values):
    values[0] *= 2

if "full" in sys.argv:  # There is no room for code.
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
if "closed" in sys.argv:  # A file in the folder's place stops even a user whom permissions do not.
    shutil.rmtree(folder := cache.writable_place())
    folder.touch()
if "read-only" in sys.argv:  # Permissions would not stop the superuser.
    cache._can_write = lambda folder: False
with event.install_recorder("numba:compile") as compiles:
    arrays = [np.arange(4.0), np.arange(5, dtype=np.int8)]
    sums = map(total, arrays)
    number = ctypes.c_double(4)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(callback(double, ["float64*"]))(ctypes.byref(number))
    print(*sums, number.value, bool(compiles.buffer))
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
    """What is around the machine code stays valid."""
    start = max(content.find(b"\x7fELF"), 0)
    return content[:start] + bytes(600) + content[start + 600 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "zeroed": zeroed,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_replaced(script, cache, damage):
    for path in cache.rglob("*.nbc"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [run(script, cache), run(script, cache)] == [COMPILED, LOADED]


def test_a_folder_that_can_no_longer_be_written(script, cache):
    assert run(script, cache, "closed") == COMPILED


def test_a_read_only_folder_is_read(script, cache):
    assert run(script, cache, "read-only") == LOADED


def test_a_full_disk_leaves_nothing_behind(script, tmp_path):
    assert run(script, tmp_path, "full") == COMPILED
    assert not list(tmp_path.glob("*/*"))


def test_another_processor_gets_code_of_its_own(script, cache, monkeypatch):
    with monkeypatch.context() as other:
        other.setenv("NUMBA_CPU_NAME", "generic")
        assert run(script, cache) == COMPILED
    assert run(script, cache) == LOADED


def test_an_edit_to_any_compiled_function_changes_the_digest():
    compiles = re.compile(r"^@(kernel|helper|operation)\b|return callback\(", re.MULTILINE)
    sources = Path(gradfit.__file__).parent.rglob("*.py")
    found = {path for path in sources if compiles.search(path.read_text("utf-8"))}
    assert found
    assert found <= set(compiled_sources())
