"""Reach a file so that a failure names it, and leaves what was there."""

import io
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gradfit.errors import DataError, GradfitError, OptionError


def expanded(path: str | os.PathLike[str]) -> Path:
    """Replace a leading ~ by the home folder, where it stands for one."""
    return Path(os.path.expanduser(path))


def stream_name(stream: object) -> str | None:
    """Return the path that a file was opened by, if it has one."""
    name = getattr(stream, "name", None)
    return os.fspath(name) or None if isinstance(name, str | Path) else None


def standardise_output() -> None:
    """Write the same bytes to a file or a pipe on every system: UTF-8, with lines that end in LF.

    A terminal keeps its own encoding, and shows an escape for a character that it lacks.
    """
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def read_errors(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{source} cannot be read: {error.strerror or error}.") from None


def refuse_overwriting(path: str | os.PathLike[str], inputs: Iterable[Path]) -> None:
    if (file := expanded(path)).is_file() and any(
        other.exists() and file.samefile(other) for other in inputs
    ):
        raise OptionError(
            f"{path} is an input, and gradfit never writes over one. Name another file."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only once the writing has succeeded."""
    given = expanded(path)
    if given.exists() and not given.is_file() and not given.is_dir():
        yield given  # A device such as /dev/stdout cannot be replaced.
        return
    final = given.resolve()
    draft = final.with_name(f".{uuid.uuid4().hex[:8]}{final.suffix}")
    try:
        draft.touch()
        if final.is_file():
            shutil.copymode(final, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(final)
    except OSError as error:
        raise GradfitError(f"{given} cannot be written: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()
