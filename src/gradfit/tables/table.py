"""A table from any source: named columns that are understood only when they are asked for."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells import Cells, Context
from gradfit.tables.column import DAYS, Column, Raw, Reading, Variable, joined, key, label
from gradfit.tables.habits import MARKS, likeliest, proved_in
from gradfit.tables.numbers import parse_number
from gradfit.text import listed, shown


class TooLarge(Exception):
    """The work would pass the memory budget, so it must be done in blocks."""


def in_row(source: str | None, first: int, row: int) -> str:
    return f"in row {first + row}" + (f" of {source}" if source else "")


def refuse_other_columns(source: str, names: list[str], first: Part) -> None:
    if differing := sorted(set(names) ^ set(first.names)):
        raise DataError(
            f"{source} and {first.source} have different columns: only one has {listed(differing)}."
        )


def refuse_mixed_units(name: str, units: dict[str, str]) -> None:
    """`units` has a source for each unit that the column has."""
    if len(units.keys() - {""}) > 1 or ("%" in units and len(units) > 1):
        (first, here), *_, (last, there) = units.items()
        raise DataError(
            f"Column {shown(name)} is in {shown(first) if first else 'no unit'} in some rows of "
            f"{here}, and in {shown(last) if last else 'no unit'} in some of {there}. Use one "
            "throughout."
        )


def length(column: Raw) -> int:
    return len(column.values if isinstance(column, Column) else column)


@dataclass
class Part:
    """One file, sheet or frame, as it was read."""

    source: str
    names: list[str]
    n: int
    load: Callable[[int], Raw]  # The column at a position.
    place: Callable[[int], str]  # Where a row is, such as "on line 7 of homes.csv".
    as_given: Callable[[], Iterable[Sequence[Any]]] | None = None  # For writing out again.
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    index: Any = None  # A pandas frame's.
    path: Path | None = None
    arrow: Any = None  # A Parquet file's rows, for writing out again.
    # If each row is one line, and Arrow has read them all: the lines as they are written.
    lines: Callable[[], Iterable[bytes]] | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # Values that came beside its rows.
    proofs: dict[tuple[str, str], set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            name = Counter(self.names).most_common(1)[0][0]
            first, second, *_ = (k for k, other in enumerate(self.names, 1) if other == name)
            raise DataError(
                f"{self.source} has the duplicate column name {shown(name)}, in columns "
                f"{first} and {second}. Rename one."
            )

    def proves(self, choices: tuple[str, str]) -> set[str]:
        if choices not in self.proofs:
            self.proofs[choices] = proved_in(map(self.load, range(len(self.names))), choices)
        return self.proofs[choices]


class Table:
    """The rows of one or more parts with the same columns."""

    def __init__(self, parts: list[Part], reading: Reading) -> None:
        first = parts[0]
        for part in parts[1:]:
            refuse_other_columns(part.source, part.names, first)
        self.paths = [part.path for part in parts if part.path]
        self.source = first.source + f" and {len(parts) - 1} more" * (len(parts) > 1)
        parts = [part for part in parts if part.n] or [first]
        self.spools: list[Any] = []  # Temporary folders that must last as long as this does.
        self.parts, self.reading, self.names = parts, reading, first.names
        self.n = sum(part.n for part in parts)
        self.guesses: set[tuple[tuple[str, str], str | None]] = set()  # What nothing here proved.
        self._positions = [{name: j for j, name in enumerate(part.names)} for part in parts]
        self._columns: dict[str, Column] = {}
        numbers = filter(None, map(parse_number, reading.na))
        self._missing_numbers: list[Any] = [
            pair[pair[0] is None or reading.decimal == ","] for pair in numbers
        ]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self.parts for note in part.notes))

    @property
    def decimal(self) -> str:
        """The decimal mark of the first file."""
        return self.reading.decimal or ("," if self.parts[0].proves(MARKS) == {","} else ".")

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
        alike = [other for other in self.names if loose(other) == loose(name)]
        return alike[0] if len(alike) == 1 else None

    def resolve(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        keys = {key(other): other for other in self.names}
        advice = f"It has {listed(self.names, 30)}."
        if nearest := difflib.get_close_matches(key(name)[:200], keys, n=1, cutoff=0.5):
            advice = f"Did you mean {shown(keys[nearest[0]])}?"
        raise DataError(f"{self.source} has no column {shown(name)}. {advice}")

    def column(self, name: str) -> Column:
        """The column as what it seems to hold."""
        name = self.resolve(name)
        if name not in self._columns:
            pieces = self._pieces(name, Cells.understood)
            if len({piece.kind for piece in pieces}) > 1:  # A small file alone may mislead.
                largest = max(pieces, key=lambda piece: np.count_nonzero(~piece.missing))
                return (
                    self.category(name)
                    if largest.kind == "text"
                    else self.read_as(name, largest.variable)
                )
            pairs = zip(pieces, self.parts, strict=True)
            if len(pieces) > 1 and pieces[0].kind == "number":
                refuse_mixed_units(
                    name, {own.unit: part.source for own, part in pairs if not own.missing.all()}
                )
            self._columns[name] = joined(pieces)
        return self._columns[name]

    def category(self, name: str, known: frozenset[str] | None = None) -> Column:
        """The column as levels. `known` has the keys of those that a model has."""
        alone = known is None and len(self.parts) == 1
        read = Cells.as_category if alone else partial(Cells.as_levels, known=known)
        column = joined([piece.as_text() for piece in self._pieces(self.resolve(name), read)])
        return column if alone or known is not None else self.in_numeric_order(name, column)

    def in_numeric_order(self, name: str, column: Column) -> Column:
        """Levels that were joined from several parts, as they would be in one."""
        if column.kind != "text" or column.ordered:
            return column
        context = replace(self.context(self.parts[0]), notes=[])
        levels = Cells(name, column.levels, context).as_category()
        if not levels.ordered or levels.missing.any():
            return column
        return replace(levels, values=column.recoded(levels.values))

    def is_typed(self, name: str) -> bool:
        """Whether the column came as something other than cells of text."""
        return all(isinstance(part.load(part.names.index(name)), Column) for part in self.parts)

    def read_as(self, name: str, variable: Variable) -> Column:
        """The column as the numbers, dates or flags that are expected of it."""
        name, pieces = self.resolve(name), []
        read = partial(Cells.read_as, variable=variable)
        for part, piece in zip(self.parts, self._pieces(name, read), strict=True):
            if part.arrow is not None and piece.unit == DAYS != variable.unit:
                raise DataError(
                    f"Column {shown(name)} of {part.source} holds durations, and the model does "
                    "not say that its numbers are days. Store it as numbers, or fit again."
                )
            is_count = (piece.kind, variable.kind) == ("flag", "number")
            other = piece.kind != variable.kind and not is_count
            bare = part.delimiter and variable.unit == "%" and not piece.unit
            if other or (bare and np.any(abs(piece.values) > 1)):
                text = piece.as_text()  # A typed column is held to the same test as a written one.
                cells = [
                    "" if code != code else text.levels[int(code)] for code in text.values.tolist()
                ]
                piece = read(Cells(name, cells, self.context(part)))
            pieces.append(
                piece if piece.kind == variable.kind else replace(piece, kind=variable.kind)
            )
        self._columns[name] = joined(pieces)
        return self._columns[name]

    def _pieces(self, name: str, read: Callable[[Cells], Column]) -> list[Column]:
        pieces = []
        for part, positions in zip(self.parts, self._positions, strict=True):
            column = part.load(positions[name])
            if not isinstance(column, Column):
                column = read(Cells(name, column, self.context(part)))
            pieces.append(self._without_marked(column) if self.reading.na else column)
        return pieces

    def _without_marked(self, column: Column) -> Column:
        """Apply `na` to values that came typed, or were written another way."""
        marked = self._missing_numbers if column.kind == "number" else []
        if column.kind == "text":
            spellings = {
                *self.reading.na,
                *(label("number", value) for value in self._missing_numbers),
            }
            marked = [k for k, level in enumerate(column.levels) if level in spellings]
        return replace(
            column, values=np.where(np.isin(column.values, marked), np.nan, column.values)
        )

    def context(self, part: Part) -> Context:
        return Context(self.reading, part.place, partial(self._settle, part), part.notes)

    def _settle(
        self, part: Part, cell: str, choices: tuple[str, str], usual: str | None
    ) -> str | None:
        alike = (other.proves(choices) for other in self.parts if other.delimiter == part.delimiter)
        proofs = part.proves(choices) or set().union(*alike)
        if len(proofs) == 1:
            return next(iter(proofs))
        guess = (
            usual if usual in choices else likeliest(cell, choices, part.delimiter, bool(proofs))
        )
        self.guesses.add((choices, guess))
        return guess


def loose(name: str) -> str:
    return key(name.replace("_", " "))
