"""Write a table out again, with columns of predictions at the end."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
lazy import pyarrow as pa

from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.budget import Budget
from gradfit.tables.block import Block
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import as_text
from gradfit.tables.cells.spellings import MISSING
from gradfit.tables.column import DAY_MS
from gradfit.tables.layout.header import UNNAMED, are_spaces
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded
from gradfit.text import printable
lazy from gradfit.runtime.blocks.spill import Spill
lazy from gradfit.tables.files.parquet import common_schema, write_parquet

# Each block of a table comes with the values to add to its rows.
type Blocks = Iterable[tuple[Block, Floats]]

# So many rows of predictions are held as text at a time.
WRITTEN_ROWS = 20_000
# This is the gzip program's default. Python's default of 9 takes far longer, and saves little.
GZIP_LEVEL = 6
# Files with these endings are read, but are not written.
_READ_ONLY = (
    *(".xlsx", ".xls", ".ods", ".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"),
    *(".json", ".jsonl", ".ndjson", ".arrow", ".arrows", ".feather", ".ipc", ".zip"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_spreadsheet_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    if not (cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)):
        return cell
    return cell if cell.strip() in MISSING or parse_number(cell.strip()) else "'" + cell


def _for_terminal(cell: str) -> str:
    return printable(as_spreadsheet_text(cell))


def check_format(path: Path) -> None:
    if path.suffix.lower() in _READ_ONLY:
        raise OptionError(
            f"Predictions are written as CSV, TSV or Parquet, so {path} needs another ending. "
            "Spreadsheets open CSV."
        )


def _header(block: Block, added: list[str]) -> list[str]:
    names = list(block.names)
    for name in added:
        while name in names:  # The input may be the output of an earlier prediction.
            name += "_new"
        names.append(name)
    return names


def _given_rows(block: Block, names: list[str]) -> Iterator[list[str]]:
    for part in block.parts:
        assert part.as_given is not None
        order = part.order_of(names)
        for row in part.as_given():
            cells = (row[j] for j in order)
            yield [cell if type(cell) is str else as_text(cell) for cell in cells]


def write_delimited(
    header: Block, names: list[str], blocks: Blocks, file: IO[str], ending: str = ""
) -> None:
    """Write the rows so that no text becomes a formula, nor on a terminal a command."""
    first, blocks = _peeked(blocks, header)
    delimiter, mark = _style_of(first, ending)
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    clean = _for_terminal if file.isatty() else as_spreadsheet_text
    titles = enumerate(_header(header, names), 1)
    writer.writerow("" if name == UNNAMED.format(j) else clean(name) for j, name in titles)
    for block, values in blocks:
        # Numbers with a decimal comma would need quotes between commas.
        plain = delimiter != mark and not file.isatty()
        if plain and all(_can_stay(part, header.names, delimiter) for part in block.parts):
            lines = chain.from_iterable(part.lines() for part in block.parts if part.lines)
            for columns in _written(values, mark):
                given = map(bytes.decode, islice(lines, len(columns[0])))
                file.write("\n".join(map(delimiter.join, zip(given, *columns, strict=True))) + "\n")
            continue
        added = (row for columns in _written(values, mark) for row in zip(*columns, strict=True))
        pairs = zip(_given_rows(block, header.names), added, strict=True)
        writer.writerows([*map(clean, given), *more] for given, more in pairs)


def _can_stay(part: Part, names: list[str], delimiter: str) -> bool:
    """Return whether the part's lines can be written out as they are."""
    if part.lines is None or (part.names, part.delimiter) != (names, delimiter):
        return False
    texts = (raw.texts for raw in map(part.load, range(len(names))) if isinstance(raw, Coded))
    return all(as_spreadsheet_text(cell) == cell for cell in chain.from_iterable(texts))


def _written(values: Floats, mark: str) -> Iterator[list[list[str]]]:
    """Yield the columns as text, some rows at a time."""
    for start in range(0, len(values), WRITTEN_ROWS):
        columns = values[start : start + WRITTEN_ROWS].T.tolist()
        texts = (" ".join(map(repr, column)) for column in columns)
        yield [text.replace("nan", "").replace(".", mark).split(" ") for text in texts]


def _peeked(blocks: Blocks, otherwise: Block) -> tuple[Block, Blocks]:
    """Return the first block, and all the blocks from the first on."""
    first = list(islice(blocks := iter(blocks), 1))
    return first[0][0] if first else otherwise, chain(first, blocks)


def _style_of(block: Block, ending: str) -> tuple[str, str]:
    """Return the delimiter and the decimal mark, which are the input's unless the ending says."""
    delimiter = block.parts[0].delimiter
    if ending.endswith((".tsv", ".tab")):
        delimiter = "\t"
    elif (
        delimiter is None
        or are_spaces(delimiter)
        or len(block.names) == 1
        or (delimiter == "\t" and ending.endswith(".csv"))
    ):
        delimiter = ","
    return delimiter or ",", block.decimal if block.parts[0].delimiter else "."


def write_predictions(
    header: Block, names: list[str], blocks: Blocks, path: Path, name: str, same_types: bool
) -> None:
    """Write to `path` in the format that `name` ends in."""
    name = name.lower()
    if name.endswith(".parquet"):
        _write_parquet(header, names, blocks, path, same_types)
        return
    first, blocks = _peeked(blocks, header)
    # Excel takes a CSV for the local encoding unless it starts with a byte-order mark.
    rows = islice(_given_rows(first, header.names), 1000) if first.n else ()
    labels = chain(header.names, names, chain.from_iterable(rows))
    encoding = "utf-8" if all(map(str.isascii, labels)) else "utf-8-sig"
    stream = gzip.open(path, "wb", GZIP_LEVEL) if name.endswith(".gz") else path.open("wb")  # noqa: SIM115
    with io.TextIOWrapper(stream, encoding, newline="") as file:
        write_delimited(header, names, blocks, file, name.removesuffix(".gz"))


def _write_parquet(
    header: Block, names: list[str], blocks: Blocks, path: Path, same_types: bool
) -> None:
    """Unless the blocks have the `same_types`, they wait in a spill until all types are known."""
    titles = _header(header, names)
    tables = (rows for block in blocks for rows in _arrow_tables(*block, header.names, titles))
    if same_types and (first := next(tables, None)) is not None:
        write_parquet(path, first.schema, chain([first], tables))
        return
    spill = Spill(Budget.of(header.reading.memory).held)
    kept = [(table.schema, spill.put(table)) for table in tables]
    if not kept:
        raise DataError(f"{header.source} has no rows.")
    write_parquet(path, common_schema([schema for schema, _ in kept]), (load() for _, load in kept))


def _arrow_tables(
    block: Block, values: Floats, names: list[str], titles: list[str]
) -> Iterator[pa.Table]:
    stored = [(x.arrow, x.order_of(names)) for x in block.parts if x.arrow is not None]
    if len(stored) == len(block.parts):
        pieces = [list(map(rows.column, order)) for rows, order in stored]
    else:
        columns = zip(*_given_rows(block, names), strict=True)
        pieces = [list(map(partial(_arrow_column, block), names, columns, strict=True))]
    start = 0
    for given in pieces:
        added = values[start : (start := start + len(given[0]))].T
        yield pa.table([*given, *(pa.array(x, mask=np.isnan(x)) for x in added)], titles)


def _arrow_column(block: Block, name: str, cells: tuple[str, ...]) -> pa.Array:
    """Give numbers and dates their types. Codes, and whatever else could lose by it, stay text."""
    with suppress(DataError):
        column, text = block.column(name), "\n".join(cells)
        if column.kind == "date":
            times = np.round(column.values * DAY_MS).astype("datetime64[ms]")
            return pa.array(times.astype("datetime64[us]"), from_pandas=True)
        has_codes = re.search(r"(?m)^ *-?(0\d+|\d{16,}) *$", text)
        if column.kind == "number" and not has_codes and not column.unit:
            is_whole = not re.search(r"[^\d\n -]", text) and np.isfinite(column.values).all()
            return pa.array(column.values.astype(np.int64 if is_whole else float), from_pandas=True)
    return pa.array([cell or None for cell in cells], pa.string())
