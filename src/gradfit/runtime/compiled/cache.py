"""Keep machine code on disk, in one file for each kernel, signature and processor.

Numba's own cache overlooks edits to callees in other files, does not read a folder that it cannot
write, and loses entries when two processes update one index. This one never stops a fit: whatever
cannot be read or written is compiled again.
"""

import hashlib
import marshal
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

lazy from numba.misc.appdirs import user_cache_dir

from gradfit.runtime.compiled.machine import NUMBA, Code, processor

if sys.platform != "win32":
    import fcntl

# A process waits at most this many seconds for another that compiles the same kernel, and looks
# this often. The other may have been suspended.
PATIENCE, PAUSE = 30.0, 0.02

_PACKAGE = Path(__file__).parents[2]

# Machine code suits one kind of Python. Numba's checks of bounds change it too.
_SETTINGS = EXTENSION_SUFFIXES[0], os.environ.get("NUMBA_BOUNDSCHECK")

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


@cache
def _digest() -> str:
    sources = b"".join(map(Path.read_bytes, [*compiled_sources(), NUMBA / "_version.py"]))
    return hashlib.sha256(sources).hexdigest()


def places() -> Iterator[Path]:
    """Yield the folders that may hold the cache, from the most preferred."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "gradfit").absolute()
    yield _PACKAGE.absolute() / "__pycache__" / "gradfit"
    yield Path(user_cache_dir("numba", appauthor=False), "gradfit").absolute()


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
    draft = path.with_suffix(f".{os.urandom(16).hex()}")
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


class Cache:
    """One function's machine code, for each of its signatures."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = function.__name__
        self._identity = function.__module__, _digest()

    def _file_name(self, signature: object) -> str:
        key = self._identity, _SETTINGS, processor(), signature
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

    def load(self, signature: object) -> Code | None:
        requested.add(name := self._file_name(signature))
        for path in copies_of(name):
            with suppress(OSError):
                content = path.read_bytes()
                if content[:4] == _checksum(content[4:]):  # LLVM would run damaged code, or abort.
                    return Code(*marshal.loads(content[4:]))
        return None

    def save(self, signature: object, code: Code) -> None:
        content = marshal.dumps(tuple(code))
        if folder := writable_place():
            with suppress(OSError):  # The disk is full, or the folder has gone.
                _write(folder / self._file_name(signature), _checksum(content) + content)
