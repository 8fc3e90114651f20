"""Estimate the memory that a file of any format takes, and read it whole."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
lazy import pyarrow as pa

from gradfit.runtime.blocks.budget import TRIFLING, fits
from gradfit.runtime.files import read_errors
from gradfit.tables.files.packing import (
    PIECE,
    UNPACK,
    extracted,
    is_packed,
    stored_size,
    unpacked_start,
)
from gradfit.tables.files.paths import File
from gradfit.tables.files.signatures import Format, format_of
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded, Raw
from gradfit.tables.reading import Reading
lazy from gradfit.tables.files import delimited, json_file, spss_sas
lazy from gradfit.tables.files.chunks import Text
lazy from gradfit.tables.files.csv_file import read_delimited
lazy from gradfit.tables.files.ipc import IpcFile, read_ipc
lazy from gradfit.tables.files.labelled import read_stata
lazy from gradfit.tables.files.parquet import arrow_part, opened, read_parquet
lazy from gradfit.tables.files.workbook import read_workbook

# A file that is read whole takes this many bytes for each cell, as it is parsed and as it is used.
CELL_COST = 24
# It takes more for each byte of long text, which is whatever lies beyond the size of a usual cell.
TEXT_COST, USUAL_CELL = 9, 20
# A CSV file whose cells are all held as text takes this many times its size.
ALL_TEXT_COST = 16
# A file that does not count its cells is taken to have one in so many bytes.
STORED_CELL = 4
# No file takes more memory than this many times its size.
MAX_GROWTH = 1000


def fit_in_memory(files: Sequence[File], reading: Reading) -> bool:
    if reading.memory is None and MAX_GROWTH * sum(map(_stored_size, files)) < TRIFLING:
        return True
    needed, large_texts = 0.0, []
    for file in files:
        if (form := format_of(file)) != "text":
            needed += _memory_needed(file, form)
            continue
        size, cells = delimited.measured(file)
        needed += table_cost(cells, size)
        if size >= delimited.HEAD_BYTES and not fits(ALL_TEXT_COST * size, reading.memory):
            large_texts.append(file)
    return fits(needed, reading.memory) and all(
        Text.of(file).layout.numeric is not None for file in large_texts
    )


def _stored_size(file: File) -> int:
    with read_errors(file.source):
        return stored_size(file)


def table_cost(cells: float, size: float = 0) -> float:
    """Return the memory for so many cells, which have so many bytes."""
    return CELL_COST * cells + TEXT_COST * max(size - USUAL_CELL * cells, 0)


def _memory_needed(file: File, form: Format) -> float:
    match form:
        case "json":
            return json_file.memory_needed(file)
        case _ if is_packed(file):
            return table_cost(unpacked_start(file, PIECE)[1] / STORED_CELL)
        case "parquet":
            with opened(file.path, file.source) as parquet:
                about = parquet.metadata
            size = sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
            return table_cost(about.num_rows * about.num_columns, size)
        case "arrow":
            ipc = IpcFile.of(file)
            return table_cost(sum(ipc.sizes) * len(ipc.schema), ipc.text_bytes())
        case "sav" | "por" | "sas7bdat" | "xpt":
            return spss_sas.memory_needed(file, form)
        case _:
            return table_cost(file.stamp.size / STORED_CELL)


def read_file(file: File) -> Part:
    with read_errors(file.source):
        if (form := format_of(file)) in ("text", "json") or not is_packed(file):
            part = _read(file, form)
        else:
            with extracted(file) as copy:
                if form in ("parquet", "arrow"):  # These would be read in blocks.
                    copy.refuse_if_over_budget(_memory_needed(copy, form), UNPACK)
                part = _read(copy, form)
    return with_partition(replace(part, path=file.named), file.partition)


def _read(file: File, form: Format) -> Part:
    path, source, reading = file.path, file.source, file.reading
    match form:
        case "text":
            return read_delimited(file)
        case "json":
            return json_file.read_json(file)
        case "workbook":
            return read_workbook(path, reading, source)
        case "parquet":
            return read_parquet(path, source, reading)
        case "arrow":
            return arrow_part(read_ipc(file), source, 0, reading.is_exact)
        case "stata":
            return read_stata(path, source)
        case "sav" | "por" | "sas7bdat" | "xpt":
            return spss_sas.read_spss_or_sas(file, form)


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
