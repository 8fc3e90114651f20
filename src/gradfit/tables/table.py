"""A table from any source: named columns that are understood only when they are asked for."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells import Cells, Context
from gradfit.tables.column import Column, Reading, key
from gradfit.tables.numbers import marks_in, parse_number
from gradfit.text import listed, shown

# Cells of each column that are searched for proof of the file's decimal mark.
EVIDENCE_ROWS = 2000

Raw = Column | Sequence[str]


@dataclass
class Part:
    """One file, sheet or frame, as it was read."""

    source: str
    names: list[str]
    n: int
    load: Callable[[int], Raw]  # The column at a position.
    place: Callable[[int], str]  # Where a row is, such as "on line 7 of homes.csv".
    as_given: Callable[[], Iterable[Sequence[Any]]] | None = (
        None  # The rows, for writing out again.
    )
    delimiter: str | None = None
    decimal: str | None = None  # The mark that its typed columns were read with.
    notes: list[str] = field(default_factory=list)
    index: Any = None  # A pandas frame's.

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                first, second, *_ = (k for k, other in enumerate(self.names, 1) if other == name)
                raise DataError(
                    f"{self.source} has the duplicate column name {shown(name)}, in columns "
                    f"{first} and {second}. Rename one."
                )

    @cached_property
    def marks(self) -> set[str]:
        texts = (
            raw for raw in map(self.load, range(len(self.names))) if not isinstance(raw, Column)
        )
        return marks_in({cell for raw in texts for cell in raw[:EVIDENCE_ROWS]}) | set(
            self.decimal or ""
        )

    def decimal_hint(self, cell: str) -> str | None:
        """The decimal mark for a column of numbers like 1.234 or 1,234."""
        if self.marks:
            return (
                next(iter(self.marks))
                if len(self.marks) == 1
                else "."
                if self.delimiter == ","
                else None
            )
        # Commas between fields go with decimal points. Semicolons suggest the opposite, but not
        # surely.
        return "." if self.delimiter == "," or ("." in cell and self.delimiter != ";") else None


class Table:
    """The rows of one or more parts with the same columns."""

    def __init__(self, parts: list[Part], reading: Reading) -> None:
        first = parts[0]
        for part in parts[1:]:
            if differing := sorted(set(part.names) ^ set(first.names)):
                raise DataError(
                    f"{part.source} and {first.source} have different columns: only one has "
                    f"{listed(differing)}."
                )
        self.parts, self.reading, self.names = parts, reading, first.names
        self.n = sum(part.n for part in parts)
        self.source = (
            first.source if len(parts) == 1 else f"{first.source} and {len(parts) - 1} more"
        )
        self._contexts = [
            Context(reading, part.place, part.decimal_hint, part.decimal) for part in parts
        ]
        self._positions = [{name: j for j, name in enumerate(part.names)} for part in parts]
        self._columns: dict[tuple[str, frozenset[str] | None], Column] = {}
        numbers = (parse_number(text) for text in reading.na)
        self._missing_numbers: list[Any] = [
            number[number[0] is None or reading.decimal == ","] for number in numbers if number
        ]

    @property
    def notes(self) -> list[str]:
        notes = [note for holder in (*self.parts, *self._contexts) for note in holder.notes]  # type: ignore[attr-defined]
        return list(dict.fromkeys(notes))

    @property
    def decimal(self) -> str | None:
        return self._contexts[0].decimal

    @property
    def date_order(self) -> str | None:
        return self._contexts[0].date_order

    def place(self, row: int) -> str:
        for part in self.parts:
            if row < part.n:
                break
            row -= part.n
        return part.place(row)

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs in case, spaces or _."""
        if name in self._positions[0]:
            return name
        alike = [other for other in self.names if _loose(other) == _loose(name)]
        return alike[0] if len(alike) == 1 else None

    def resolve(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        keys = {key(other): other for other in self.names}
        nearest = difflib.get_close_matches(key(name)[:200], keys, n=1, cutoff=0.5)
        advice = (
            f"Did you mean {shown(keys[nearest[0]])}?"
            if nearest
            else f"It has {listed(self.names, 30)}."
        )
        raise DataError(f"{self.source} has no column {shown(name)}. {advice}")

    def column(self, name: str, levels: frozenset[str] | None = None) -> Column:
        """The column as what it seems to hold, or as text if `levels` gives the known keys."""
        name = self.resolve(name)
        if (name, levels) not in self._columns:
            pieces = [self._piece(k, name, levels) for k in range(len(self.parts))]
            self._columns[name, levels] = (
                pieces[0] if len(pieces) == 1 else self._joined(name, pieces, levels)
            )
        return self._columns[name, levels]

    def _piece(self, k: int, name: str, levels: frozenset[str] | None) -> Column:
        column = self.parts[k].load(self._positions[k][name])
        if not isinstance(column, Column):
            cells = Cells(name, column, self._contexts[k])
            column = cells.understood() if levels is None else _categories(cells, levels)
        if column.kind == "number" and self._missing_numbers:
            column = replace(
                column,
                values=np.where(
                    np.isin(column.values, self._missing_numbers), np.nan, column.values
                ),
            )
        elif column.ordered and self.reading.na:
            gone = [place for place, level in enumerate(column.levels) if level in self.reading.na]
            column = replace(
                column, values=np.where(np.isin(column.values, gone), np.nan, column.values)
            )
        return column if levels is None else column.as_text()

    def _joined(self, name: str, pieces: list[Column], levels: frozenset[str] | None) -> Column:
        kinds = {
            piece.kind: part.source
            for piece, part in zip(pieces, self.parts, strict=True)
            if not piece.missing.all()
        }
        if len(kinds) > 1:
            (one, here), (other, there), *_ = kinds.items()
            raise DataError(
                f"Column {shown(name)} is of the kind {one} in {here}, but {other} in {there}. "
                "Correct it, or name the column in --categorical or --drop."
            )
        kind = next(iter(kinds), pieces[0].kind)
        if kind != "text":
            return Column(kind, np.concatenate([piece.values for piece in pieces]))
        spellings: dict[str, tuple[int, str]] = {}
        values = []
        for piece in pieces:
            places = [
                spellings.setdefault(key(level), (len(spellings), level))[0]
                for level in piece.levels
            ]
            values.append(
                np.array([*places, np.nan])[np.nan_to_num(piece.values, nan=-1).astype(int)]
            )
        return Column("text", np.concatenate(values), [level for _, level in spellings.values()])


def _loose(name: str) -> str:
    return key(name.replace("_", " "))


def _categories(cells: Cells, known: frozenset[str]) -> Column:
    """A column as a category. Numbers keep their values, so that 1 and 1.0 are one level."""
    as_written = cells.as_levels(known)
    if known and all(key(level) in known for level in as_written.levels):
        return as_written
    try:
        column = cells.understood()
    except DataError:
        return as_written
    # Long codes would lose digits as doubles.
    return (
        column if column.kind != "text" and not np.any(abs(column.values) > 2**53) else as_written
    )
