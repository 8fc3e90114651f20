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
from gradfit.tables.column import Column, Reading, Variable, key, label
from gradfit.tables.habits import MARKS, likeliest, proved_in
from gradfit.tables.numbers import parse_number
from gradfit.text import listed, shown

Raw = Column | Sequence[str]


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
    parquet: bool = False
    spool: Any = None  # A temporary folder that must last as long as this does.
    _proofs: dict[tuple[str, str], set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            name = Counter(self.names).most_common(1)[0][0]
            first, second, *_ = (k for k, other in enumerate(self.names, 1) if other == name)
            raise DataError(
                f"{self.source} has the duplicate column name {shown(name)}, in columns "
                f"{first} and {second}. Rename one."
            )

    def proves(self, choices: tuple[str, str]) -> set[str]:
        if choices not in self._proofs:
            self._proofs[choices] = proved_in(map(self.load, range(len(self.names))), choices)
        return self._proofs[choices]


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
        self.source = first.source + f" and {len(parts) - 1} more" * (len(parts) > 1)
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
        alike = [other for other in self.names if _loose(other) == _loose(name)]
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
            self._columns[name] = _joined(pieces)
        return self._columns[name]

    def category(self, name: str, known: frozenset[str] = frozenset()) -> Column:
        """The column as levels. `known` has the keys of those that a model has."""
        read = (
            partial(Cells.as_levels, known=known)
            if known or len(self.parts) > 1
            else Cells.as_category
        )
        return _joined([piece.as_text() for piece in self._pieces(self.resolve(name), read)])

    def read_as(self, name: str, variable: Variable) -> Column:
        """The column as the numbers, dates or flags that are expected of it."""
        name, pieces = self.resolve(name), []
        read = partial(Cells.read_as, variable=variable)
        for part, piece in zip(self.parts, self._pieces(name, read), strict=True):
            if piece.kind != variable.kind and (piece.kind, variable.kind) != ("flag", "number"):
                text = piece.as_text()  # A typed column is held to the same test as a written one.
                cells = [
                    "" if code != code else text.levels[int(code)] for code in text.values.tolist()
                ]
                piece = read(Cells(name, cells, self._context(part)))
            pieces.append(replace(piece, kind=variable.kind))
        return _joined(pieces)

    def _pieces(self, name: str, read: Callable[[Cells], Column]) -> list[Column]:
        pieces = []
        for part, positions in zip(self.parts, self._positions, strict=True):
            column = part.load(positions[name])
            if not isinstance(column, Column):
                column = read(Cells(name, column, self._context(part)))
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

    def _context(self, part: Part) -> Context:
        def settle(cell: str, choices: tuple[str, str], usual: str | None) -> str | None:
            alike = (
                other.proves(choices) for other in self.parts if other.delimiter == part.delimiter
            )
            proofs = part.proves(choices) or set().union(*alike)
            if len(proofs) == 1:
                return next(iter(proofs))
            return (
                usual
                if usual in choices
                else likeliest(cell, choices, part.delimiter, bool(proofs))
            )

        return Context(self.reading, part.place, settle, part.notes)


def _loose(name: str) -> str:
    return key(name.replace("_", " "))


def _joined(pieces: list[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    if pieces[0].kind != "text":
        return replace(pieces[0], values=np.concatenate([piece.values for piece in pieces]))
    spellings: dict[str, tuple[int, str]] = {}
    values = []
    for piece in pieces:
        places = [
            spellings.setdefault(key(level), (len(spellings), level))[0] for level in piece.levels
        ]
        values.append(np.array([*places, np.nan])[np.nan_to_num(piece.values, nan=-1).astype(int)])
    return Column("text", np.concatenate(values), [level for _, level in spellings.values()])
