"""Write a file so that a failure leaves what was there."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gradfit.errors import GradfitError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once the writing has succeeded."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file() and not given.is_dir():  # Such as /dev/stdout.
        yield given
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
