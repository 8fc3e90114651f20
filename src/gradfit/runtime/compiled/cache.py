"""Keep machine code on disk, in one file for each kernel, signature and processor.

Numba's own cache overlooks edits to callees in other files, does not read a folder that it cannot
write, and loses entries when two processes update one index. This one never stops a fit: whatever
cannot be read or written is compiled again.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

import numba
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

if sys.platform != "win32":
    import fcntl

# A process waits at most this many seconds for another that compiles the same kernel, and looks
# this often. The other may have been suspended.
PATIENCE, PAUSE = 30.0, 0.02

_PACKAGE = Path(__file__).parents[2]

# These are the names of the files that this process has looked for.
requested: set[str] = set()


def compiled_sources() -> list[Path]:
    """List every file whose text can end up in machine code."""
    patterns = (
        "runtime/compiled/*.py",
        "**/kernels/*.py",
        "losses/families.py",
        "losses/formulas.py",
    )
    return sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))


_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, compiled_sources()))).hexdigest()


def processor() -> tuple[str, str, str]:
    """Return the platform, the model and the features that machine code is made for."""
    return cpu_target.target_context.codegen().magic_tuple()


@cache
def places() -> list[Path]:
    """List the folders that may hold the cache, from the most preferred."""
    chosen = [numba.config.CACHE_DIR] if numba.config.CACHE_DIR else []
    roots = [*chosen, _PACKAGE / "__pycache__", user_cache_dir("numba", appauthor=False)]
    return [Path(root, "gradfit").absolute() for root in roots]


@cache
def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def writable_place() -> Path | None:
    return next(filter(_can_write, places()), None)


def copies_of(name: str) -> Iterator[Path]:
    """Find a file in the writable place, and in any read-only one that is preferred to it."""
    for folder in places():
        if os.path.exists(folder / name):
            yield folder / name
        if _can_write(folder):
            return


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _write(path: Path, content: bytes) -> None:
    """Write a whole file or none. Its permissions are the usual ones, so others can read it."""
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with this process, unless that is impossible or takes too long."""
    deadline = time.monotonic() + PATIENCE
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, descriptor := os.open(path, os.O_CREAT | os.O_WRONLY, 0o666))
            while sys.platform != "win32" and time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(PAUSE)
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


class Cache(NullCache):
    """One function's entries. Loading one imports neither Numba's compiler nor SciPy."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = function.__name__
        self._identity = function.__module__, _DIGEST, sys.implementation.cache_tag, sys.platform

    def _file_name(self, signature: object) -> str:
        key = self._identity, numba.__version__, processor(), signature
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc"

    def _lock(self, signature: object) -> Path | None:
        folder = writable_place()
        return folder and (folder / self._file_name(signature)).with_suffix(".lock")

    def has(self, signature: object) -> bool:
        return any(copies_of(self._file_name(signature)))

    def is_begun(self, signature: object) -> bool:
        """Whether a process is compiling this signature, or was killed while it did."""
        return os.path.exists(self._lock(signature) or "")

    def turn(self, signature: object) -> AbstractContextManager[None]:
        """Wait for any process that is compiling this signature, and make others wait meanwhile."""
        lock = None if self.has(signature) else self._lock(signature)
        return _locked(lock) if lock else nullcontext()

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        requested.add(name := self._file_name(signature))
        rtsys.initialize(context)
        for path in copies_of(name):
            with suppress(OSError):
                content = path.read_bytes()
                if content[:4] == _checksum(content[4:]):  # LLVM would run damaged code, or abort.
                    return CompileResult._rebuild(context, *pickle.loads(content[4:]))
        return None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # Its code holds addresses in this process.
            return
        content = serialize.dumps(result._reduce())
        if folder := writable_place():
            with suppress(OSError):  # The disk is full, or the folder has gone.
                _write(folder / self._file_name(signature), _checksum(content) + content)
