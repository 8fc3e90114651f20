"""What can be read only once, such as a pipe or an open file, is first copied to a private file."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from gradfit.errors import DataError
from gradfit.runtime.files import stream_name
from gradfit.tables.files.paths import File
from gradfit.tables.reading import Reading

# So many bytes or characters are copied at a time.
PIECE = 1 << 20

# These temporary folders must last as long as their table does.
type Spools = list[tempfile.TemporaryDirectory[str]]


def open_file_copy(stream: IO[Any], reading: Reading, spools: Spools) -> File:
    """Read from where the user's file stands, and leave it open there so that it can be reused."""
    name, start = stream_name(stream), None
    with suppress(OSError, ValueError, AttributeError):  # Not every stream has a position.
        start = stream.tell()
    file = copy_of(stream, name or "the open file", reading, spools)
    if start is not None:
        with suppress(OSError, AttributeError):
            stream.seek(start)
    if start and not file.stamp.size:
        raise DataError(f"There is nothing left to read in {file.source}. Rewind it with seek(0).")
    return replace(file, named=Path(name)) if name else file


def copy_of(stream: IO[Any], source: str, reading: Reading, spools: Spools) -> File:
    """Text is written in the encoding that it will be read in."""
    spools.append(tempfile.TemporaryDirectory(prefix="gradfit-"))
    copy = Path(spools[-1].name, "input")
    try:
        is_text = isinstance(piece := stream.read(PIECE), str)
        encoding = reading.encoding or "utf-8"
        with copy.open("w", encoding=encoding, newline="") if is_text else copy.open("wb") as file:
            while piece:
                file.write(piece)
                piece = stream.read(PIECE)
    except UnicodeDecodeError as error:
        raise DataError(
            f"{source} is not {error.encoding} text. Open it in binary mode, with 'rb'."
        ) from None
    except (ValueError, LookupError, EOFError) as error:
        raise DataError(f"{source} cannot be read: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise DataError(
            f"{source} cannot be copied to {tempfile.gettempdir()}: {error.strerror or error}."
        ) from None
    return File.at(copy, source, reading, {})
