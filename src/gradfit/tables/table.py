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
from gradfit.tables.cells.locale_format import MARKS, likeliest, proved_in
from gradfit.tables.cells.measures import are_multipliers
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.parsing import Cells, Context, joint_variable, lacks_its_unit
from gradfit.tables.cells.spellings import (
    Counts,
    Spelling,
    counts_of,
    joint_counts,
    new_spelling,
    plain_spelling,
    training_spelling,
)
from gradfit.tables.column import (
    DAYS,
    Coded,
    Column,
    Conventions,
    Raw,
    Reading,
    Variable,
    as_cells,
    joined,
    key,
    label,
)
from gradfit.tables.layout.total_hints import Peaks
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


def unread(_: int) -> Raw:
    """What a part that has only names and counts has in place of `load`."""
    raise NotImplementedError("This part has no values.")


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
    is_hand_typed: bool = False  # Whether it is a CSV file or a workbook, which people edit.
    # The cells of a column that `load` may have turned into numbers on sight.
    as_written: Callable[[int], Raw] | None = None
    skipped: Counter[str] = field(default_factory=Counter)  # Its records that are no rows, by why.
    row_labels: frozenset[str] = frozenset()  # The columns that were a frame's index.
    peaks: Callable[[], Peaks] | None = None  # For a chunk of a file that may have unseen totals.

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
        self.skipped = sum((part.skipped for part in parts if part.skipped), Counter[str]())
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

    def is_among(self, name: str, names: Sequence[str]) -> bool:
        return self.find(name) in map(self.find, names)

    def column(self, name: str) -> Column:
        """The column as what it seems to hold."""
        if (name := self.resolve(name)) not in self._columns:
            self._columns[name] = self._understood(name)
        return self._columns[name]

    def category(self, name: str, known: frozenset[str] | None = None) -> Column:
        """The column as levels. `known` has those of a model."""
        column = self._levels(name := self.resolve(name), known)
        return column if known is not None else self.in_numeric_order(name, column)

    def in_numeric_order(self, name: str, column: Column) -> Column:
        """Levels that are all numbers, in the order of those, unless that would merge any."""
        if column.kind != "text" or column.ordered:
            return column
        numbers = Cells(name, column.levels, self.context(self.parts[0], name)).plain_numbers()
        if numbers and numbers.habit == self.parts[0].delimiter == "," != self.reading.decimal:
            return column  # They are lists, such as 1,2.
        levels = numbers and numbers.as_text()
        if not levels or len(levels.levels) < len(column.levels):
            return column
        return replace(levels, values=column.recoded(levels.values))

    def is_typed(self, name: str) -> bool:
        """Whether the column came as something other than cells of text."""
        return all(isinstance(own, Column) for own in self._raw(name))

    def read_as(self, name: str, variable: Variable) -> Column:
        """The column as the numbers, dates or flags that are expected of it."""
        name, pieces, is_exact = self.resolve(name), [], self.reading.is_exact
        read = partial(Cells.read_as, variable=variable)
        for part, piece in zip(self.parts, self._pieces(name, read), strict=True):
            if piece.unit == DAYS != variable.unit and (is_exact or part.arrow is not None):
                raise DataError(
                    f"Column {shown(name)} of {part.source} holds durations, and the model does "
                    "not say that its numbers are days. Store it as numbers, or fit again."
                )
            piece = piece.as_numbers() if variable.kind == "number" else piece
            is_count = (piece.kind, variable.kind) == ("flag", "number")
            other = piece.kind != variable.kind and not is_count
            if other or (part.delimiter and lacks_its_unit(variable, piece, self.reading)):
                # A typed column is held to the same test as a written one.
                piece = read(Cells(name, as_cells(piece), self.context(part, name)))
            if not is_exact:
                piece = replace(piece, is_single=False, offsets=None)
            pieces.append(
                piece if piece.kind == variable.kind else replace(piece, kind=variable.kind)
            )
        self._columns[name] = joined(pieces)
        return self._columns[name]

    def spelling(self, name: str, counts: Counts | None, known: frozenset[str] | None) -> Spelling:
        """How to read the levels of a column that has these cells."""
        is_tidied = any(self._is_tidied(part, name) for part in self.parts)
        plain = plain_spelling(is_tidied, self.reading.na)
        any_case = self.is_among(name, self.reading.any_case)
        if known is None:
            return training_spelling(name, counts, plain, any_case)
        return new_spelling(counts, plain, known, any_case)

    def conventions(self, names: Sequence[str], any_case: list[str]) -> Conventions:
        """What a model keeps of how these columns were read."""
        reading = self.reading
        verbatim = [name for name in names if self.is_among(name, reading.verbatim)]
        return Conventions(reading.encoding, reading.first_year, verbatim, any_case, is_exact=True)

    def context(self, part: Part, name: str) -> Context:
        settle, is_tidied = partial(self._settle, part), self._is_tidied(part, name)
        return Context(self.reading, is_tidied, part.place, settle, part.proves, part.notes)

    def _understood(self, name: str) -> Column:
        first = self.parts[0]
        if len(self.parts) > 1 and not any(isinstance(own, Column) for own in self._raw(name)):
            counts = joint_counts(counts_of(Coded.of(own)) for own in self._raw(name))  # type: ignore[arg-type]
            if variable := joint_variable(name, counts, self.context(first, name)):
                is_text = variable.kind == "text"
                return self._levels(name, None) if is_text else self.read_as(name, variable)
        pieces = self._pieces(name, Cells.understood)
        if len({own and own.kind for own in pieces}) > 1:  # A small file alone may mislead.
            pairs = zip(pieces, self.parts, strict=True)
            sizes = [np.count_nonzero(~own.missing) if own else part.n for own, part in pairs]
            if (largest := pieces[int(np.argmax(sizes))]) and largest.kind != "text":
                return self.read_as(name, largest.variable)
            return self.category(name)
        if pieces[0] is None:
            return self._levels(name, None)
        if len(pieces) > 1 and pieces[0].kind == "number":
            pairs = zip(pieces, self.parts, strict=True)
            units = {own.unit: part.source for own, part in pairs if not own.missing.all()}
            if are_multipliers(set(units)):
                return self.read_as(name, Variable("number", "", None))
            refuse_mixed_units(name, units)
        return joined(pieces)

    def _levels(self, name: str, known: frozenset[str] | None) -> Column:
        raws = [
            part.as_written(positions[name]) if part.as_written else part.load(positions[name])
            for part, positions in zip(self.parts, self._positions, strict=True)
        ]
        pieces = [own if isinstance(own, Column) else Coded.of(own) for own in raws]
        counts = joint_counts(counts_of(own) for own in pieces if isinstance(own, Coded))
        spelling = self.spelling(name, counts, known)
        self.parts[0].notes += spelling.notes
        return joined(
            [
                spelling.column(own)
                if isinstance(own, Coded)
                else spelling.applied_to(self._without_marked(own).as_text())
                for own in pieces
            ]
        )

    def _raw(self, name: str) -> list[Raw]:
        pairs = zip(self.parts, self._positions, strict=True)
        return [part.load(positions[name]) for part, positions in pairs]

    def _pieces(self, name: str, read: Callable[[Cells], Any]) -> list[Any]:
        """Each part's column, or what `read` makes of its cells."""
        pieces = [
            own if isinstance(own, Column) else read(Cells(name, own, self.context(part, name)))
            for part, own in zip(self.parts, self._raw(name), strict=True)
        ]
        return [own and self._without_marked(own) for own in pieces] if self.reading.na else pieces

    def _without_marked(self, column: Column) -> Column:
        """Apply `na` to values that came typed, or were written another way."""
        if not (spellings := set(self.reading.na)):
            return column
        numbers = self._missing_numbers
        numbers = [*numbers, *(code for code, text in column.labels.items() if text in spellings)]
        marked: Any = np.array(numbers, np.float32 if column.is_single else float)
        if column.kind == "text":
            spellings |= {column.labels.get(own) or label("number", own) for own in numbers}
            marked = [k for k, level in enumerate(column.levels) if level in spellings]
        elif column.kind != "number":
            return column
        return replace(
            column, values=np.where(np.isin(column.values, marked), np.nan, column.values)
        )

    def _is_tidied(self, part: Part, name: str) -> bool:
        is_hand_typed = part.is_hand_typed or not self.reading.is_exact
        return is_hand_typed and not self.is_among(name, self.reading.verbatim)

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
