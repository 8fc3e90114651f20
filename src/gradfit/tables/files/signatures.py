"""Tell a file's format by its first bytes and its ending, and name those that are not read."""

import re
from typing import Literal, NamedTuple

from gradfit.errors import DataError, OptionError
from gradfit.runtime.files import read_errors
from gradfit.tables.files.packing import ZIP, ending_of, unpacked
from gradfit.tables.files.paths import File

type Format = Literal[
    "text", "json", "workbook", "parquet", "arrow", "stata", "sav", "por", "sas7bdat", "xpt"
]

# So many bytes are looked at.
START_BYTES = 4096

_STARTS: dict[Format, tuple[bytes, ...]] = {
    "workbook": (*ZIP, b"\xd0\xcf\x11\xe0"),
    "parquet": (b"PAR1",),
    "arrow": (b"ARROW1\0\0", b"\xff\xff\xff\xff"),
    # Before Stata 13, a file starts with its release and its byte order.
    "stata": (
        b"<stata_dta>",
        *(bytes([k, order, 1, 0]) for k in range(104, 116) for order in (1, 2)),
    ),
    "sav": (b"$FL2@(#)", b"$FL3@(#)"),
    "sas7bdat": (bytes(12) + b"\xc2\xea\x81\x60",),
    "xpt": (b"HEADER RECORD*******LIB",),
}
# A file that is not text, and has no known start, is left to the reader that its ending names.
_ENDINGS: dict[str, Format] = {
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".sav", ".zsav"), "sav"),
    ".sas7bdat": "sas7bdat",
    ".xpt": "xpt",
}
# This is a list of objects or an object, unless that is one line of settings above a CSV table.
_JSON = rb'\[\s*(\{\s*["}]|\]\s*\Z)|\{\s*"(?![^\n]*\}\s*\n[^\s{}\],])'
# Text may start with white space, and with a byte-order mark.
_LEADING = b" \t\r\n\xef\xbb\xbf\xff\xfe"


class _Unread(NamedTuple):
    name: str
    endings: str
    start: bytes | None  # This is a regular expression.
    advice: str


_EXPORT = "Export the table as CSV or Parquet."
_FROM_PYTHON = "Load it in Python, and give gradfit the table or save that as Parquet."
_FROM_R = "In R, load it and save the table with write.csv or arrow::write_parquet."
_COPY = "Copy the table into a spreadsheet, and give gradfit that."
_UNPACK = "Unpack it first. Only zip and gzip are read as they are."

_UNREAD_BINARY = (
    _Unread(
        "an R data file", ".rds .rdata .rda", rb"RD[ABX][23]\n|[BX]\n\0\0\0[\x02\x03]", _FROM_R
    ),
    _Unread("a Python pickle", ".pkl .pickle .joblib", rb"\x80[\x02-\x05]", _FROM_PYTHON),
    _Unread("a NumPy file", ".npy", rb"\x93NUMPY", _FROM_PYTHON),
    _Unread("a MATLAB file", ".mat", rb"MATLAB \d", "In MATLAB, save the table with writetable."),
    _Unread("an HDF5 file", ".h5 .hdf5 .hdf", rb"\x89HDF", _FROM_PYTHON),
    _Unread("a NetCDF file", ".nc", rb"CDF[\x01\x02\x05]", _FROM_PYTHON),
    _Unread("a SQLite database", ".sqlite .sqlite3", rb"SQLite format 3\0", _EXPORT),
    _Unread("a DuckDB database", ".duckdb", rb".{8}DUCK", _EXPORT),
    _Unread("an Access database", ".mdb .accdb", rb"\0\x01\0\0Standard (Jet|ACE)", _EXPORT),
    _Unread("a dBase table", ".dbf", None, _EXPORT),
    _Unread("an Avro file", ".avro", rb"Obj\x01", _FROM_PYTHON),
    _Unread("an ORC file", ".orc", rb"ORC[\0-\x1f]", _FROM_PYTHON),
    _Unread("a file in Feather's first version", "", rb"FEA1\0", "Save it as Feather 2."),
    _Unread(
        "a SAS catalog of formats",
        ".sas7bcat",
        rb"\0{12}\xc2\xea\x81\x63",
        "Name the .sas7bdat file that has the table.",
    ),
    _Unread(
        "a SAS CPORT file",
        ".cport",
        rb"\*\*COMPRESSED\*\*",
        "In SAS, restore it with PROC CIMPORT, and give gradfit the .sas7bdat file.",
    ),
    _Unread("a Word document", ".docx .doc", None, _COPY),
    _Unread("a presentation", ".pptx .ppt .odp", None, _COPY),
    _Unread("an OpenDocument text", ".odt", None, _COPY),
    _Unread("a Numbers spreadsheet", ".numbers", None, "Export it as CSV or xlsx."),
    _Unread("a 7z archive", ".7z", rb"7z\xbc\xaf", _UNPACK),
    _Unread("a RAR archive", ".rar", rb"Rar!\x1a", _UNPACK),
    _Unread("a tar archive", ".tar .tgz", rb".{257}ustar", _UNPACK),
    _Unread("compressed with bzip2", ".bz2", rb"BZh\d1AY", _UNPACK),
    _Unread("compressed with xz", ".xz", rb"\xfd7zXZ", _UNPACK),
    _Unread("compressed with Zstandard", ".zst", rb"\x28\xb5\x2f\xfd", _UNPACK),
    _Unread(
        "an image",
        ".png .jpg .jpeg .gif .tif .tiff .webp .bmp .heic",
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP",
        "Give gradfit the table itself, such as a CSV file or a workbook.",
    ),
)
_UNREAD_TEXT = (
    _Unread("a PDF document", "", rb"%PDF-\d", _COPY),
    _Unread(
        "a web page (HTML)",
        "",
        rb"(?i)(<\?xml[^>]*>\s*|<!--.*?-->\s*)?<(!doctype html|(html|head|meta|table)[\s>])",
        "If it came from a link to a table, download the raw file. If the table is in the page, "
        "open that in a spreadsheet and save it as CSV or xlsx.",
    ),
    _Unread(
        "an XML file",
        ".xml",
        rb"<\?xml\s",
        "Save its table as CSV, from a spreadsheet or after pandas.read_xml.",
    ),
)


def format_of(file: File) -> Format:
    """The first bytes count for more than the ending, which exports often have wrong."""
    with read_errors(file.source), unpacked(file.path, file.source) as stream:
        start = stream.read(START_BYTES)
        form = _format(start, ending_of(file) if start else "", file.source)
    if file.reading.sheet is not None and form != "workbook":
        raise OptionError(f"A sheet was named, but {file.source} is not a workbook.")
    return form


def _format(start: bytes, ending: str, source: str) -> Format:
    known = next((form for form, starts in _STARTS.items() if start.startswith(starts)), None)
    is_binary = re.search(rb"[\0-\x08]", start) is not None
    # Other documents start as workbooks do.
    if is_binary and known in (None, "workbook"):
        _refuse(_UNREAD_BINARY, start, ending, source)
    if known:
        return known
    text = start.replace(b"\0", b"").lstrip(_LEADING)  # It may be UTF-16.
    if text.startswith((b"<", b"%")):
        _refuse(_UNREAD_TEXT, text, ending, source)
    if b"ASCII SPSS PORT FILE" in start[:200] or ending == ".por":
        return "por"
    if ending in (".parquet", ".dta"):
        return "parquet" if ending == ".parquet" else "stata"
    if is_binary and ending in _ENDINGS:
        return _ENDINGS[ending]
    is_json = text.startswith((b"[", b"{")) and (
        ending in (".json", ".jsonl", ".ndjson") or re.match(_JSON, text)
    )
    return "json" if is_json else "text"


def _refuse(kinds: tuple[_Unread, ...], start: bytes, ending: str, source: str) -> None:
    """The ending comes first here, since an R file or a pickle may be compressed in any way."""
    matches = [kind for kind in kinds if ending in kind.endings.split()] or [
        kind for kind in kinds if kind.start and re.match(kind.start, start, re.DOTALL)
    ]
    for kind in matches:
        raise DataError(f"{source} is {kind.name}, which gradfit does not read. {kind.advice}")
