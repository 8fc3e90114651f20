"""Open whatever the user gave as data."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyarrow as pa

from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import on_host
from gradfit.runtime.blocks.budget import TRIFLING, fits
from gradfit.runtime.blocks.collections import is_dask
from gradfit.runtime.files import read_errors
from gradfit.tables.column import Coded, Raw, Reading
from gradfit.tables.files.paths import File, partition_of, paths_of
from gradfit.tables.frames import memory_part
from gradfit.tables.table import Part, Table, TooLarge
lazy from gradfit.tables.files.csv_file import read_delimited
lazy from gradfit.tables.files.delimited import measured
lazy from gradfit.tables.files.parquet import opened, read_parquet
lazy from gradfit.tables.files.stata import read_stata
lazy from gradfit.tables.files.workbook import read_workbook
lazy from gradfit.tables.streamed.sources import from_dask, from_files
lazy from gradfit.tables.streamed.stream import Stream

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
        return from_dask(data, beside or {}, reading, n_jobs)
    if not is_file:
        return Table([memory_part(on_host(data))], reading)
    spools: list[Any] = []
    files = [
        File.at(*_rereadable(path, spools), reading, partition_of(path, data) if path else {})
        for path in ([None] if str(data) == "-" else paths_of(data))
    ]
    opened: Table | Stream | None = None
    with suppress(TooLarge):
        if scheduler is None and _fit_in_memory(files, reading):
            opened = header = Table(list(map(read_file, files)), reading)
            if not header.n and header.parts[0].as_given and header.parts[0].arrow is None:
                raise DataError(f"{header.source} has a header but no rows.")
    if opened is None:
        header = (opened := from_files(files, reading, scheduler, n_jobs)).header
    header.spools = spools
    return opened


def _fit_in_memory(files: Sequence[File], reading: Reading) -> bool:
    most = MOST_GROWTH * sum(file.stamp[0] for file in files)
    if reading.memory is None and most < TRIFLING:
        return True
    size = cells = 0.0
    for path, source in ((file.path, file.source) for file in files):
        if (form := format_of(path, source, reading)) == "text":
            size, cells = np.add((size, cells), measured(path, source))
        elif form == "parquet":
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


def read_file(file: File) -> Part:
    path, source, reading = file.path, file.source, file.reading
    with read_errors(source):
        match format_of(path, source, reading):
            case "workbook":
                part = read_workbook(path, reading, source)
            case "stata":
                part = read_stata(path, source)
            case "parquet":
                part = read_parquet(path, source, reading)
            case _:
                part = read_delimited(file)
    return with_partition(replace(part, path=file.named), file.partition)


def with_partition(part: Part, partition: Mapping[str, str]) -> Part:
    """The part with a further column for each of its folders that is named like `region=a`."""
    if not (added := {name: own for name, own in partition.items() if name not in part.names}):
        return part
    width, values, arrow = len(part.names), list(added.values()), part.arrow

    def extended(load: Callable[[int], Raw]) -> Callable[[int], Raw]:
        codes = np.zeros(part.n, np.int32)
        return lambda j: load(j) if j < width else Coded([values[j - width]], codes)

    if arrow is not None:
        columns = [pa.repeat(pa.scalar(own or None, pa.string()), part.n) for own in values]
        arrow = pa.table([*arrow.columns, *columns], [*part.names, *added])
    rows = part.as_given
    return replace(
        part,
        names=[*part.names, *added],
        load=extended(part.load),
        as_written=part.as_written and extended(part.as_written),
        as_given=rows and (lambda: ([*row, *values] for row in rows())),
        arrow=arrow,
        lines=None,
    )
