"""Write a table out again, with columns of predictions at the end."""

import csv
import gzip
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy import pyarrow as pa

from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.budget import Budget
from gradfit.tables.block import Block
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.objects import as_text
from gradfit.tables.cells.spellings import MISSING
from gradfit.tables.column import Coded
from gradfit.tables.layout.header import UNNAMED
from gradfit.tables.part import Part
from gradfit.text import printable
lazy from gradfit.runtime.blocks.spill import Spill
lazy from gradfit.tables.files.parquet import common_schema, write_parquet

# The blocks of a table, each with the values to add to its rows.
Blocks = Iterable[tuple[Block, Floats]]

WRITTEN_ROWS = 20_000
# The gzip program's own. Python's default of 9 takes far longer, and saves little.
GZIP_LEVEL = 6
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_spreadsheet_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    if not (cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)):
        return cell
    return cell if cell.strip() in MISSING or parse_number(cell.strip()) else "'" + cell


def check_format(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".dta", ".ods", ".json"):
        raise OptionError(
            f"Predictions are written as CSV, TSV or Parquet, so {path} needs another ending. "
            "Spreadsheets open CSV."
        )


def _header(table: Block, added: list[str]) -> list[str]:
    names = list(table.names)
    for name in added:
        while name in names:  # Such as the output of an earlier prediction.
            name += "_new"
        names.append(name)
    return names


def _given_rows(table: Block, names: list[str]) -> Iterator[list[str]]:
    for part in table.parts:
        assert part.as_given is not None
        order = [part.names.index(name) for name in names]
        for row in part.as_given():
            cells = (row[j] for j in order)
            yield [cell if type(cell) is str else as_text(cell) for cell in cells]


def write_delimited(
    header: Block, names: list[str], blocks: Blocks, file: IO[str], ending: str = ""
) -> None:
    """No text becomes a formula, nor on a terminal a command."""
    first, blocks = _peeked(blocks, header)
    delimiter, mark = _style_of(first, ending)
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    clean: Any = (
        (lambda cell: printable(as_spreadsheet_text(cell)))
        if file.isatty()
        else as_spreadsheet_text
    )
    titles = enumerate(_header(header, names), 1)
    writer.writerow("" if name == UNNAMED.format(j) else clean(name) for j, name in titles)
    for table, values in blocks:
        # Numbers with a decimal comma would need quotes between commas.
        plain = delimiter != mark and not file.isatty()
        if plain and all(_can_stay(part, header.names, delimiter) for part in table.parts):
            lines = chain.from_iterable(part.lines() for part in table.parts if part.lines)
            for columns in _written(values, mark):
                given = map(bytes.decode, islice(lines, len(columns[0])))
                file.write("\n".join(map(delimiter.join, zip(given, *columns, strict=True))) + "\n")
            continue
        added = (row for columns in _written(values, mark) for row in zip(*columns, strict=True))
        pairs = zip(_given_rows(table, header.names), added, strict=True)
        writer.writerows([*map(clean, given), *more] for given, more in pairs)


def _can_stay(part: Part, names: list[str], delimiter: str) -> bool:
    """Whether its lines can be written out as they are."""
    if part.lines is None or (part.names, part.delimiter) != (names, delimiter):
        return False
    texts = (own.texts for own in map(part.load, range(len(names))) if isinstance(own, Coded))
    return all(as_spreadsheet_text(cell) == cell for cell in chain.from_iterable(texts))


def _written(values: Floats, mark: str) -> Iterator[list[list[str]]]:
    """The columns as text, some rows at a time."""
    for start in range(0, len(values), WRITTEN_ROWS):
        columns = (
            " ".join(map(repr, own)) for own in values[start : start + WRITTEN_ROWS].T.tolist()
        )
        yield [text.replace("nan", "").replace(".", mark).split(" ") for text in columns]


def _peeked(blocks: Blocks, otherwise: Block) -> tuple[Block, Blocks]:
    """The first table, and all the blocks."""
    first = list(islice(blocks := iter(blocks), 1))
    return first[0][0] if first else otherwise, chain(first, blocks)


def _style_of(table: Block, ending: str) -> tuple[str, str]:
    """The delimiter and decimal mark to write: the input's, unless the ending says."""
    delimiter = table.parts[0].delimiter
    if ending.endswith((".tsv", ".tab")):
        delimiter = "\t"
    elif (
        delimiter in (None, " ")
        or len(table.names) == 1
        or (delimiter == "\t" and ending.endswith(".csv"))
    ):
        delimiter = ","
    return delimiter or ",", table.decimal if table.parts[0].delimiter else "."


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
    opener: Any = partial(gzip.open, compresslevel=GZIP_LEVEL) if name.endswith(".gz") else open
    with opener(path, "wt", encoding=encoding, newline="") as file:
        write_delimited(header, names, blocks, file, name.removesuffix(".gz"))


def _write_parquet(
    header: Block, names: list[str], blocks: Blocks, path: Path, same_types: bool
) -> None:
    """Unless the blocks have the `same_types`, they wait in a spill until all types are known."""
    titles = _header(header, names)
    tables = (own for block in blocks for own in _arrow_tables(*block, header.names, titles))
    if same_types and (first := next(tables, None)) is not None:
        write_parquet(path, first.schema, chain([first], tables))
        return
    spill = Spill(Budget.of(header.reading.memory).held)
    kept = [(table.schema, spill.put(table)) for table in tables]
    if not kept:
        raise DataError(f"{header.source} has no rows.")
    write_parquet(path, common_schema([own for own, _ in kept]), (load() for _, load in kept))


def _arrow_tables(table: Block, values: Floats, names: list[str], titles: list[str]) -> list[Any]:
    stored = [part.arrow for part in table.parts if part.arrow is not None]
    if len(stored) == len(table.parts):
        given = [[rows.column(name) for name in names] for rows in stored]
    else:
        cells = zip(names, zip(*_given_rows(table, names), strict=True), strict=True)
        columns = (_parquet_column(table, name, own) for name, own in cells)
        given = [
            [
                pa.array(own, pa.string() if own.dtype == object else None, from_pandas=True)
                for own in columns
            ]
        ]
    tables, start = [], 0
    for own in given:
        added = values[start : (start := start + len(own[0]))].T
        tables.append(
            pa.table([*own, *(pa.array(one, mask=np.isnan(one)) for one in added)], titles)
        )
    return tables


def _parquet_column(table: Block, name: str, cells: tuple[str, ...]) -> Any:
    """Numbers and dates as such, unless that could lose anything: codes and the rest stay text."""
    with suppress(DataError):
        column = table.column(name)
        if column.kind == "date":
            return (
                np.round(column.values * 86_400e3).astype("datetime64[ms]").astype("datetime64[us]")
            )
        text = "\n".join(cells)
        coded = re.search(r"(?m)^ *-?(0\d+|\d{16,}) *$", text)
        if column.kind == "number" and not coded and not column.unit:
            whole = not re.search(r"[^\d\n -]", text) and np.isfinite(column.values).all()
            return column.values.astype(np.int64) if whole else column.values
    return np.array([cell or None for cell in cells], object)
