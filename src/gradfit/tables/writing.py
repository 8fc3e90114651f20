"""Write a table out again, with columns of predictions at the end."""

import csv
import gzip
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from gradfit.arrays import Floats
from gradfit.errors import DataError, OptionError
from gradfit.tables.cells import MISSING
from gradfit.tables.grid import UNNAMED, as_text
from gradfit.tables.numbers import parse_number
from gradfit.tables.table import Table
from gradfit.text import printable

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


def _header(table: Table, added: list[str]) -> list[str]:
    names = list(table.names)
    for name in added:
        while name in names:  # Such as the output of an earlier prediction.
            name += "_new"
        names.append(name)
    return names


def _given_rows(table: Table) -> Iterator[list[str]]:
    for part in table.parts:
        assert part.as_given is not None
        order = [part.names.index(name) for name in table.names]
        for row in part.as_given():
            yield [
                cell if type(cell := row[j]) is str else "" if cell is None else as_text(cell)
                for j in order
            ]


def write_delimited(
    table: Table,
    names: list[str],
    values: Floats,
    file: IO[str],
    delimiter: str,
    mark: str,
) -> None:
    """No text becomes a formula, nor on a terminal a command."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    header = [
        "" if name == UNNAMED.format(j) else name for j, name in enumerate(_header(table, names), 1)
    ]
    added = (
        ["" if value != value else repr(value).replace(".", mark) for value in row.tolist()]
        for row in values
    )
    rows = chain(
        [header], (given + more for given, more in zip(_given_rows(table), added, strict=True))
    )
    clean: Any = (
        (lambda cell: printable(as_spreadsheet_text(cell)))
        if file.isatty()
        else as_spreadsheet_text
    )
    writer.writerows(map(clean, row) for row in rows)


def style_of(table: Table, ending: str = "") -> tuple[str, str]:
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
    table: Table, names: list[str], values: Floats, path: Path, name: str
) -> None:
    """Write to `path` in the format that `name` ends in."""
    name = name.lower()
    if name.endswith(".parquet"):
        _write_parquet(table, names, values, path)
        return
    # Excel takes a CSV for the local encoding unless it starts with a byte-order mark.
    labels = chain(
        table.names,
        names,
        (cell for row, _ in zip(_given_rows(table), range(1000), strict=False) for cell in row),
    )
    encoding = "utf-8" if all(map(str.isascii, labels)) else "utf-8-sig"
    opener: Any = gzip.open if name.endswith(".gz") else open
    with opener(path, "wt", encoding=encoding, newline="") as file:
        write_delimited(table, names, values, file, *style_of(table, name.removesuffix(".gz")))


def _write_parquet(table: Table, names: list[str], values: Floats, path: Path) -> None:
    from gradfit.tables.database import write_parquet

    header, first = _header(table, names), table.parts[0]
    if len({name.lower() for name in header}) < len(header):
        raise OptionError(
            "Two columns differ only in case, which Parquet output cannot keep. Write CSV."
        )
    added = dict(zip(header[len(table.names) :], values.T.copy(), strict=True))
    if first.parquet and len(table.parts) == 1:
        write_parquet(path, added, first.path)
        return
    cells = zip(*_given_rows(table), strict=True)
    given = {
        name: _parquet_column(table, name, column)
        for name, column in zip(table.names, cells, strict=True)
    }
    write_parquet(path, given | added, None)


def _parquet_column(table: Table, name: str, cells: tuple[str, ...]) -> Any:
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
