"""Open whatever the user gave as data."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.arrays import on_host
from gradfit.blocks.budget import TRIFLING, fits
from gradfit.blocks.collections import is_dask
from gradfit.errors import DataError, OptionError
from gradfit.files import expanded, read_errors
from gradfit.tables.column import Reading
from gradfit.tables.frames import memory_part
from gradfit.tables.grid import grid_part
from gradfit.tables.table import Part, Table, TooLarge
from gradfit.text import listed, shown

if TYPE_CHECKING:
    from gradfit.tables.streamed.stream import Stream

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


# Bytes of memory for each cell of a file that is read whole: as it is parsed, and as it is used.
CELL_COST = 24
# And for each byte of long text, which is what lies beyond so many bytes a cell.
TEXT_COST, USUAL_CELL = 9, 20
# No file takes more memory than this many times its size.
MOST_GROWTH = 1000


def open_data(
    data: Any,
    reading: Reading,
    *,
    beside: Mapping[str, Any] | None = None,
    scheduler: Any = None,
    n_jobs: int | None = None,
) -> Table | Stream:
    """A table if it fits the memory, or else a stream. `beside` goes with a Dask collection."""
    if isinstance(data, Table):
        return data
    is_file = isinstance(data, str | os.PathLike)
    if scheduler is not None and not (is_file and str(data) != "-"):
        raise OptionError(
            "scheduler is for files that its workers can read. A Dask collection uses the current "
            "client."
        )
    if is_dask(data):
        from gradfit.tables.streamed.sources import from_dask

        return from_dask(data, beside or {}, reading, n_jobs)
    if not is_file:
        return Table([memory_part(on_host(data))], reading)
    spools: list[Any] = []
    files = dict(
        _rereadable(path, spools) for path in ([None] if str(data) == "-" else paths_of(data))
    )
    opened: Table | Stream | None = None
    with suppress(TooLarge):
        if scheduler is None and _fit_in_memory(files, reading):
            opened = header = Table([read_path(*file, reading) for file in files.items()], reading)
            if not header.n and header.parts[0].as_given and header.parts[0].arrow is None:
                raise DataError(f"{header.source} has a header but no rows.")
    if opened is None:
        from gradfit.tables.streamed.sources import from_files

        header = (opened := from_files(files, reading, scheduler, n_jobs)).header
    header.spools = spools
    return opened


def _fit_in_memory(files: Mapping[Path, str], reading: Reading) -> bool:
    most = MOST_GROWTH * sum(path.stat().st_size for path in files)
    if reading.memory is None and most < TRIFLING:
        return True
    size = cells = 0.0
    for path, source in files.items():
        if (form := format_of(path, source, reading)) == "text":
            from gradfit.tables.delimited import measured

            size, cells = np.add((size, cells), measured(path, source))
        elif form == "parquet":
            from gradfit.tables.parquet import opened

            with opened(path, source) as file:
                about = file.metadata
            cells += about.num_rows * about.num_columns
            size += sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
        else:
            cells += path.stat().st_size / 4
    return fits(CELL_COST * cells + TEXT_COST * max(size - USUAL_CELL * cells, 0), reading.memory)


def _rereadable(path: Path | None, spools: list[Any]) -> tuple[Path, str]:
    """A file and what to call it. What can be read only once goes by way of a private file."""
    source = str(path or "standard input")
    if path and path.is_file():
        return path, source
    spools.append(tempfile.TemporaryDirectory(prefix="gradfit-"))
    try:
        with (
            path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream,
            (copy := Path(spools[-1].name, "input")).open("wb") as file,
        ):
            shutil.copyfileobj(stream, file)
    except OSError as error:
        raise DataError(
            f"{source} cannot be copied to {tempfile.gettempdir()}: {error.strerror or error}."
        ) from None
    return copy, source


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


def format_of(path: Path, source: str, reading: Reading) -> str:
    """Told by the file's first bytes, since exports often have the wrong ending."""
    with read_errors(source), path.open("rb") as file:
        start = file.read(12)
    if start.startswith(_WORKBOOKS):
        return "workbook"
    if reading.sheet is not None:
        raise OptionError(f"A sheet was named, but {source} is not a workbook.")
    if start.startswith(b"PAR1") or (start and path.suffix.lower() == ".parquet"):
        return "parquet"
    stata = start.startswith(b"<stata_dta>") or (start and path.suffix.lower() == ".dta")
    return "stata" if stata else "text"


def read_path(path: Path, source: str, reading: Reading) -> Part:
    with read_errors(source):
        match format_of(path, source, reading):
            case "workbook":
                part = _read_workbook(path, reading, source)
            case "stata":
                part = _read_stata(path, source)
            case "parquet":
                from gradfit.tables.parquet import read_parquet

                part = read_parquet(path, source, reading.keep_rows)
            case _:
                from gradfit.tables.delimited import read_delimited

                part = read_delimited(path, reading, source)
    return replace(part, path=path)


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
