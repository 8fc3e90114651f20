"""From the bytes of a file to its text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

lazy import chardet

from gradfit.errors import DataError, OptionError
from gradfit.tables.reading import Reading

UTF_8 = ("ascii", "utf-8", "utf-8-sig")
# Only these can be told from the bytes of a table. No detector is reliable among the others.
UNICODE = (*UTF_8, "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Spreadsheets save in this encoding when they do not save in Unicode.
WESTERN = "cp1252"


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: list[str]


def decoded(data: bytes, source: str, reading: Reading, is_whole: bool = True) -> Decoded:
    """Decode the bytes, which may end in the middle of a character unless they are `is_whole`."""
    if reading.encoding:
        with encoding_errors(source, reading.encoding):
            return Decoded(_text(data, reading.encoding, is_whole), reading.encoding, [])
    if data.isascii() and b"\0" not in data:  # This saves the 15 ms that chardet takes to load.
        return Decoded(data.decode(), "ascii", [])
    unicode = chardet.detect(
        # Without more after it, a last byte could pass for a character that was cut short.
        data + data[:4] * is_whole,
        max_bytes=len(data) + 5,
        include_encodings=UNICODE,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    # That a model's training file was UTF-8 says nothing of a file that is not.
    usual = (
        None
        if re.fullmatch(r"(?i)utf.?8.*|ascii", reading.usual_encoding or "")
        else reading.usual_encoding
    )
    encoding = unicode or usual or WESTERN
    try:
        if "\0" in (text := _text(data, encoding, is_whole)):
            raise UnicodeError
    except UnicodeError, LookupError:
        raise DataError(
            f"{source} is not text in a known encoding. If it is text, name its encoding, as in "
            "encoding='cp1250'."
        ) from None
    name = "Windows-1252" if encoding == WESTERN else encoding
    note = (
        f"The text is not Unicode, so the encoding {name} ({encoding}) was assumed. If any letters "
        "look wrong, name another, as in encoding='cp1250'."
    )
    return Decoded(text, encoding, [] if unicode else [note])


def _text(data: bytes, encoding: str, is_whole: bool) -> str:
    if is_whole:
        return data.decode(encoding).removeprefix("\ufeff")
    "".encode(encoding)  # This refuses a codec that is not for text, as `decode` does.
    return codecs.getincrementaldecoder(encoding)().decode(data).removeprefix("\ufeff")


@contextmanager
def encoding_errors(source: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (LookupError, UnicodeError) as error:
        raise OptionError(f"{source} cannot be read with encoding {encoding!r}: {error}.") from None
