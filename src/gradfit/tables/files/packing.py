"""Files that are gzipped, and zip archives that hold one table."""

import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
lazy import lzma
lazy import zipfile
lazy from compression import zstd

from gradfit.errors import DataError
from gradfit.tables.files.paths import File
from gradfit.text import listed

GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
# So many bytes are unpacked at a time.
PIECE = 1 << 20
UNPACK = "Unpack it first."

# An office document is a zip archive that has one of these.
_DOCUMENT_PARTS = frozenset({"[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml"})
# These are folders, and what an operating system leaves in them.
_LITTER = r"(?i).*/|(.*/)?(__MACOSX/.*|\.[^/]*|Thumbs\.db|desktop\.ini)"
# These describe a table, or are the programs that go with it.
_PAPERS = (
    r"(?i)(.*[\W_])?read[ _-]?me(?![a-z])[^/]*|(.*/)?licen[cs]e(\.txt)?"
    r"|.*\.(md|pdf|docx?|rtf|html?|png|jpe?g|do|sps|sas|r|py|ipynb)"
)

type Stream = gzip.GzipFile | zipfile.ZipExtFile | io.BufferedReader


def table_member(path: Path, source: str) -> zipfile.ZipInfo | None:
    """Return the table in a zip archive, or None if the file is no such archive."""
    with path.open("rb") as file:
        return _member(file, path, source)


def _member(file: io.BufferedReader, path: Path, source: str) -> zipfile.ZipInfo | None:
    if not file.peek(4).startswith(ZIP):
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        if path.suffix.lower() != ".zip":
            return None  # It may be a workbook, whose reader says what is wrong with it.
        raise DataError(f"{source} is a damaged or incomplete zip archive: {error}.") from None
    finally:
        file.seek(0)
    if any(entry.filename in _DOCUMENT_PARTS for entry in entries):
        return None
    files = [entry for entry in entries if not re.fullmatch(_LITTER, entry.filename)]
    tables = [entry for entry in files if not re.fullmatch(_PAPERS, entry.filename)]
    names = listed([entry.filename for entry in tables or files], 30)
    if not tables:
        raise DataError(f"{source} holds no table" + f", but only {names}" * bool(files) + ".")
    if len(tables) > 1:
        raise DataError(
            f"{source} holds {len(tables):,} files that may be tables: {names}. Unpack it, and "
            "name one, or several with a glob."
        )
    return tables[0]


def is_packed(file: File) -> bool:
    with file.path.open("rb") as stream:
        return stream.peek(2).startswith(GZIP) or bool(_member(stream, file.path, file.source))


def stored_size(file: File) -> int:
    """Return the bytes in the file, or in the table that it holds if it is a zip archive."""
    member = table_member(file.path, file.source)
    return member.file_size if member else file.stamp.size


def ending_of(file: File) -> str:
    """Return the ending that the table has once it is unpacked."""
    member = table_member(file.path, file.source)
    name = member.filename if member else file.named.name
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


@contextmanager
def unpacked(path: Path, source: str) -> Iterator[Stream]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        stream: Stream = file
        if member := _member(file, path, source):
            stream = stack.enter_context(_zipped(file, member, source))
        try:
            is_gzip = stream.peek(2).startswith(GZIP)
            yield stack.enter_context(gzip.GzipFile(fileobj=stream)) if is_gzip else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            kind = "zip archive" if member else "gzip file"
            raise DataError(f"{source} is a damaged {kind}: {error}.") from None


@contextmanager
def _zipped(
    file: io.BufferedReader, member: zipfile.ZipInfo, source: str
) -> Iterator[zipfile.ZipExtFile]:
    if member.flag_bits & 1:
        raise DataError(f"{source} is protected by a password. {UNPACK}")
    try:
        with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
            assert isinstance(stream, zipfile.ZipExtFile)
            yield stream
    except NotImplementedError:
        raise DataError(f"{source} is compressed in a way that is not read. {UNPACK}") from None
    except (zipfile.BadZipFile, lzma.LZMAError, zstd.ZstdError) as error:
        raise DataError(f"{source} is a damaged zip archive: {error}.") from None


def unpacked_start(file: File, size: int) -> tuple[bytes, float]:
    """Return the first bytes of the table, and an estimate from them of how many it has."""
    with unpacked(file.path, file.source) as stream:
        head = stream.read(size)
        used = getattr(stream, "fileobj", stream).tell()
    return head, stored_size(file) * len(head) / max(used, 1)


@contextmanager
def extracted(file: File) -> Iterator[File]:
    """Yield a private copy of the table, for a reader that cannot work from start to end."""
    file.refuse_if_over_budget(stored_size(file), UNPACK)
    with tempfile.TemporaryDirectory(prefix="gradfit-") as folder:
        copy = Path(folder, "input")
        with unpacked(file.path, file.source) as stream, copy.open("wb") as target:
            while piece := stream.read(PIECE):  # A gzip file does not declare its size.
                file.refuse_if_over_budget(target.tell() + len(piece), UNPACK)
                target.write(piece)
        yield replace(File.at(copy, file.source, file.reading, {}), named=file.named)
