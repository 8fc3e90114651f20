"""Open whatever the user gave as data."""

import glob
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from gradfit.errors import DataError, OptionError
from gradfit.files import expanded
from gradfit.tables.column import Reading
from gradfit.tables.frames import memory_part
from gradfit.tables.grid import grid_part
from gradfit.tables.table import Part, Table
from gradfit.text import listed, shown

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(data: Any, reading: Reading) -> Table:
    if not isinstance(data, str | os.PathLike):
        return Table([memory_part(data)], reading)
    if str(data) == "-":
        return Table([_read_stream(sys.stdin.buffer, reading, "standard input")], reading)
    return Table([_read_path(path, reading) for path in paths_of(data)], reading)


def _read_path(path: Path, reading: Reading) -> Part:
    try:
        if path.is_file():
            return replace(_read_file(path, reading, str(path)), path=path)
        with path.open("rb") as pipe:
            return _read_stream(pipe, reading, str(path))
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None


def _read_stream(stream: BinaryIO, reading: Reading, source: str) -> Part:
    """What can be read only once goes by way of a private file."""
    spool = tempfile.TemporaryDirectory(prefix="gradfit-")
    with (path := Path(spool.name, "input")).open("wb") as file:
        shutil.copyfileobj(stream, file)
    return replace(_read_file(path, reading, source), path=path, spool=spool)


def paths_of(data: Any) -> list[Path]:
    """The file of this name, or else the files that it matches as a glob."""
    path = expanded(data)
    if path.is_dir():
        raise DataError(
            f"{path} is a folder. Name a file, or several with a glob such as '{path / '*.csv'}'."
        )
    if path.exists():
        return [path]
    if matches := sorted(
        found for found in map(Path, glob.glob(str(path), recursive=True)) if found.is_file()
    ):
        return matches
    if "://" in str(data):
        raise DataError(f"{data} is not a file on this machine. Download it first.")
    raise DataError(
        f"No file matches {path}."
        if glob.has_magic(str(path))
        else f"The file {path} does not exist."
    )


def _read_file(path: Path, reading: Reading, source: str) -> Part:
    """Tell the format by the file's first bytes, since exports often have the wrong ending."""
    with path.open("rb") as file:
        start = file.read(12)
    if start.startswith(_WORKBOOKS):
        return _read_workbook(path, reading, source)
    if reading.sheet is not None:
        raise OptionError(f"A sheet was named, but {source} is not a workbook.")
    if start.startswith(b"PAR1") or (start and path.suffix.lower() == ".parquet"):
        from gradfit.tables.database import read_parquet

        return read_parquet(path, source)
    if start.startswith(b"<stata_dta>") or (start and path.suffix.lower() == ".dta"):
        return _read_stata(path, source)
    from gradfit.tables.delimited import read_delimited

    return read_delimited(path, reading, source)


def _read_workbook(path: Path, reading: Reading, source: str) -> Part:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        load = cache(partial(workbook.get_sheet_by_name, load_merged_cells=False))
        names, sheet = workbook.sheet_names, reading.sheet
        if sheet is None:
            sheet = next((name for name in names if load(name).height), names[0])
        elif str(sheet) not in names:
            if not (str(sheet).isdecimal() and 1 <= int(sheet) <= len(names)):
                raise OptionError(
                    f"{source} has no sheet {shown(sheet)}. It has {listed(names, 30)}."
                )
            sheet = names[int(sheet) - 1]
        rows = load(str(sheet)).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise DataError(
            f"{source} cannot be read as a workbook: {error}. If it is a zip archive, unpack it."
        ) from None
    part = grid_part(
        rows, source, reading, lambda k: f"in row {k + 1} of sheet {shown(sheet)} of {source}"
    )
    if reading.sheet is None and len(names) > 1:
        others = listed(name for name in names if name != sheet)
        part.notes.append(
            f"Read the sheet {shown(sheet)}, and left out {others}. Choose another with --sheet."
        )
    return part


def _read_stata(path: Path, source: str) -> Part:
    import pandas as pd

    try:
        frame = pd.read_stata(path)
    except Exception as error:  # A damaged file raises all kinds.
        raise DataError(f"{source} cannot be read as a Stata file: {error}") from None

    def rows() -> Any:
        return frame.astype(object).where(frame.notna(), None).itertuples(index=False)

    return replace(memory_part(frame, source, first_row=1), index=None, as_given=rows)
