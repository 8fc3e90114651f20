"""Tell a file's format, estimate the memory that it takes, and read it whole."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
lazy import pyarrow as pa

from gradfit.errors import OptionError
from gradfit.runtime.blocks.budget import TRIFLING, fits
from gradfit.runtime.files import read_errors
from gradfit.tables.files.paths import File
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded, Raw
from gradfit.tables.reading import Reading
lazy from gradfit.tables.files import delimited
lazy from gradfit.tables.files.chunks import Text
lazy from gradfit.tables.files.csv_file import read_delimited
lazy from gradfit.tables.files.parquet import opened, read_parquet
lazy from gradfit.tables.files.stata import read_stata
lazy from gradfit.tables.files.workbook import read_workbook

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

# A file that is read whole takes this many bytes for each cell, as it is parsed and as it is used.
CELL_COST = 24
# It takes more for each byte of long text, which is whatever lies beyond the size of a usual cell.
TEXT_COST, USUAL_CELL = 9, 20
# A CSV file whose cells are all held as text takes this many times its size.
ALL_TEXT_COST = 16
# No file takes more memory than this many times its size.
MAX_GROWTH = 1000


def format_of(file: File) -> Literal["workbook", "parquet", "stata", "text"]:
    """The first bytes tell the format, since exports often have the wrong ending."""
    with read_errors(file.source), file.path.open("rb") as stream:
        start = stream.read(12)
    ending = file.path.suffix.lower() if start else ""
    if start.startswith(_WORKBOOKS):
        return "workbook"
    if file.reading.sheet is not None:
        raise OptionError(f"A sheet was named, but {file.source} is not a workbook.")
    if start.startswith(b"PAR1") or ending == ".parquet":
        return "parquet"
    return "stata" if start.startswith(b"<stata_dta>") or ending == ".dta" else "text"


def fit_in_memory(files: Sequence[File], reading: Reading) -> bool:
    if reading.memory is None and MAX_GROWTH * sum(file.stamp.size for file in files) < TRIFLING:
        return True
    size, cells, large_texts = 0.0, 0.0, []
    for file in files:
        match format_of(file):
            case "text":
                its_size, its_cells = delimited.measured(file)
                size, cells = size + its_size, cells + its_cells
                is_large = its_size >= delimited.HEAD_BYTES
                if is_large and not fits(ALL_TEXT_COST * its_size, reading.memory):
                    large_texts.append(file)
            case "parquet":
                with opened(file.path, file.source) as parquet:
                    about = parquet.metadata
                cells += about.num_rows * about.num_columns
                size += sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
            case _:
                cells += file.stamp.size / 4
    needed = CELL_COST * cells + TEXT_COST * max(size - USUAL_CELL * cells, 0)
    return fits(needed, reading.memory) and all(
        Text.of(file).layout.numeric is not None for file in large_texts
    )


def read_file(file: File) -> Part:
    path, source, reading = file.path, file.source, file.reading
    with read_errors(source):
        match format_of(file):
            case "workbook":
                part = read_workbook(path, reading, source)
            case "stata":
                part = read_stata(path, source)
            case "parquet":
                part = read_parquet(path, source, reading)
            case "text":
                part = read_delimited(file)
    return with_partition(replace(part, path=file.named), file.partition)


def with_partition(part: Part, partition: Mapping[str, str]) -> Part:
    """Add a column for each of the file's folders that is named like `region=a`."""
    if not (added := {name: cell for name, cell in partition.items() if name not in part.names}):
        return part
    width, cells, arrow = len(part.names), list(added.values()), part.arrow

    def extended(load: Callable[[int], Raw]) -> Callable[[int], Raw]:
        codes = np.zeros(part.n, np.int32)
        return lambda j: load(j) if j < width else Coded([cells[j - width]], codes)

    if arrow is not None:
        columns = [pa.repeat(pa.scalar(cell or None, pa.string()), part.n) for cell in cells]
        arrow = pa.table([*arrow.columns, *columns], [*part.names, *added])
    rows = part.as_given
    return replace(
        part,
        names=[*part.names, *added],
        load=extended(part.load),
        as_written=part.as_written and extended(part.as_written),
        as_given=rows and (lambda: ([*row, *cells] for row in rows())),
        arrow=arrow,
        lines=None,
    )
