"""Rows that are in memory together, whose columns are understood only when they are asked for."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
lazy import difflib

import numpy as np

from gradfit.errors import DataError
from gradfit.runtime.arrays import Indices
from gradfit.runtime.threads import map_tasks
from gradfit.tables.cells.locale_format import MARKS, likeliest
from gradfit.tables.cells.measures import MULTIPLIERS
from gradfit.tables.cells.numbers import is_plain, parse_number
from gradfit.tables.cells.parsing import Cells, Context, lacks_its_unit
from gradfit.tables.cells.spellings import (
    Counts,
    Spelling,
    counts_of,
    joint_counts,
    new_spelling,
    plain_spelling,
    training_spelling,
)
from gradfit.tables.cells.text import all_loose, all_tidied, key, loose
from gradfit.tables.column import DAYS, Column, NumberLevels, Variable, joined, label
from gradfit.tables.column_type import ColumnType, examine, reconcile
from gradfit.tables.layout.header import BY_HAND
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded, Raw, as_cells
from gradfit.tables.reading import Conventions, Reading
from gradfit.text import counted, listed, shown

# This many levels are enough to see that most columns of text are not numbers.
GLANCE = 16
# With fewer rows, a column is converted in less time than threads lose in taking turns at Python.
THREADED_ROWS = 40_000


class Block:
    """The rows of one or more parts with the same columns.

    A block is a whole table, unless it is given the `types` that all the table's blocks agreed on.
    """

    def __init__(
        self, parts: list[Part], reading: Reading, types: Mapping[str, ColumnType] | None = None
    ) -> None:
        first = parts[0]
        for part in parts[1:]:
            part.refuse_other_columns(first)
        self.paths = [part.path for part in parts if part.path]
        self.skipped = sum((part.skipped for part in parts if part.skipped), Counter[str]())
        self.mended = sum((part.mended for part in parts if part.mended), Counter[str]())
        self.source = first.source + f" and {len(parts) - 1} more" * (len(parts) > 1)
        self.parts = [part for part in parts if part.n] or [first]
        self.reading, self.names, self.n = reading, first.names, sum(part.n for part in parts)
        self.index, self.extras, self.row_labels = first.index, first.extras, first.row_labels
        # These are the decimal marks and orders of day and month that were taken without proof.
        self.guesses: set[tuple[tuple[str, str], str | None]] = set()
        self._named = frozenset(first.names)
        self._loose_names: list[str] | None = None
        self._is_whole, self._types = types is None, types or {}
        self._columns: dict[str, Column] = {}
        self._categories: dict[str, Column] = {}

    @property
    def notes(self) -> list[str]:
        notes = dict.fromkeys(note for part in self.parts for note in part.notes)
        return [*notes, *(f"In {counted(n, 'row')}, {what}" for what, n in self.mended.items())]

    @property
    def labels(self) -> Mapping[str, str]:
        """The words in which the first file describes its columns."""
        return self.parts[0].labels

    @property
    def decimal(self) -> str:
        """The decimal mark of the first file."""
        return self.reading.decimal or ("," if self.parts[0].proves(MARKS) == {","} else ".")

    @property
    def not_data(self) -> list[int]:
        """The rows that stand for totals, notes or empty records of a file that is being copied."""
        starts = accumulate((part.n for part in self.parts), initial=0)
        pairs = zip(self.parts, starts, strict=False)
        return [start + row for part, start in pairs for row in part.not_data]

    def place(self, row: int) -> str:
        for part in self.parts:
            if row < part.n:
                break
            row -= part.n
        return part.place(row)

    def find(self, name: str) -> str | None:
        """Find the column of this name, or else the only one that differs in case, spaces or _."""
        if name in self._named:
            return name
        if self._loose_names is None:
            self._loose_names = all_loose(self.names)
        sought, keys = loose(name), self._loose_names
        return self.names[keys.index(sought)] if keys.count(sought) == 1 else None

    def resolve(self, name: str) -> str:
        if name in self._named:
            return name
        if (found := self.find(name)) is not None:
            return found
        keys = {key(other): other for other in self.names}
        advice = f"It has {listed(self.names, 30)}."
        if self.parts[0].numbered:
            advice = f"It has no header, so its columns are named by their place: {listed(keys)}."
        elif nearest := difflib.get_close_matches(key(name)[:200], keys, n=1, cutoff=0.5):
            advice = f"Did you mean {shown(keys[nearest[0]])}?"
        if self.parts[0].is_hand_typed:
            advice += f" {BY_HAND}"
        if self.paths and not (name.isascii() or "".join(self.names).isascii()):
            advice += " If the letters look wrong, name the encoding, as in encoding='cp1250'."
        raise DataError(f"{self.source} has no column {shown(name)}. {advice}")

    def is_among(self, name: str, names: Sequence[str]) -> bool:
        return bool(names) and self.find(name) in map(self.find, names)

    def raw(self, name: str) -> list[Raw]:
        """Return each part's share of a column, as its reader gave it."""
        return [part.load(part.position(name)) for part in self.parts]

    def load_together(self, names: Collection[str], n_jobs: int | None) -> None:
        """Convert these columns of a long pandas frame on all cores, before they are asked for."""
        if self.n < THREADED_ROWS or self.index is None:
            return
        found = list(dict.fromkeys(filter(None, map(self.find, names))))

        def load(k: int) -> None:
            with suppress(DataError):  # It comes again in its turn.
                self.raw(found[k])

        map_tasks(load, len(found), n_jobs)

    def is_typed(self, name: str) -> bool:
        """Tell whether the column came as something other than cells of text."""
        if name in self._types:
            return self._types[name].is_typed
        return all(isinstance(raw, Column) for raw in self.raw(name))

    def column(self, name: str) -> Column:
        """Read a column as what it seems to hold."""
        if name not in self._columns and (name := self.resolve(name)) not in self._columns:
            self._columns[name] = self._understood(name)
        return self._columns[name]

    def category(self, name: str, known: frozenset[str] | None = None) -> Column:
        """Read a column as levels. For new rows, `known` has the levels of the model."""
        name = self.resolve(name)
        if known is not None:
            return self._levels(name, known)
        if name not in self._categories:
            column = self._levels(name, None)
            # It takes all of a table's levels to show that they are numbers.
            column = self.in_numeric_order(name, column) if self._is_whole else column
            self._categories[name] = column
        return self._categories[name]

    def read_as(self, name: str, variable: Variable) -> Column:
        """Read a column as the numbers, dates or flags that a model expects."""
        name = self.resolve(name)
        self._columns[name] = self._read_as(name, self.raw(name), variable)
        return self._columns[name]

    def subset(self, read: Callable[[str], Column], rows: Indices) -> Block:
        """Take some rows, with each column as `read` gives it for all of them."""
        load = cache(lambda j: read(self.names[j])[rows].compacted())
        part = Part(self.source, self.names, len(rows), load, lambda k: self.place(int(rows[k])))
        part.row_labels = self.row_labels
        return Block([part], self.reading)

    def in_numeric_order(self, name: str, column: Column) -> Column:
        """Sort levels that are all numbers by their value, unless that would merge any."""
        if column.kind != "text" or column.ordered:
            return column
        if not is_plain("".join(all_tidied(column.levels[:GLANCE])), ".,"):
            return column
        numbers = Cells(name, column.levels, self.context(self.parts[0], name)).plain_numbers()
        if (
            numbers
            and numbers.locale_format == self.parts[0].delimiter == "," != self.reading.decimal
        ):
            return column  # They are lists, such as 1,2.
        levels = numbers and numbers.as_text()
        if not levels or len(levels.levels) < len(column.levels):
            return column
        if isinstance(levels.levels, NumberLevels) and re.search(
            r"\n0\d", "\n".join(["", *column.levels])
        ):
            padded = [column.levels[k] for k in np.argsort(levels.values).tolist()]
            levels = replace(levels, levels=replace(levels.levels, padded=padded))
        return replace(levels, values=column.recoded(levels.values))

    def spelling(self, name: str, counts: Counts | None, known: frozenset[str] | None) -> Spelling:
        """Decide how to read the levels of a column whose cells have these `counts`."""
        is_tidied = any(self._is_tidied(part, name) for part in self.parts)
        plain = plain_spelling(is_tidied, self.reading.na)
        any_case = self.is_among(name, self.reading.any_case)
        if known is None:
            return training_spelling(name, counts, plain, any_case)
        return new_spelling(counts, plain, known, any_case)

    def conventions(self, names: Sequence[str], any_case: list[str]) -> Conventions:
        """Return what a model keeps of how these columns were read."""
        reading = self.reading
        verbatim = [name for name in names if self.is_among(name, reading.verbatim)]
        return Conventions(
            reading.encoding,
            reading.first_year,
            verbatim,
            any_case,
            is_exact=True,
            separator=reading.separator,
            header=reading.header,
            sheet=None if reading.sheet is None else self.parts[0].sheet,
            numbered=self.parts[0].numbered,
        )

    def context(self, part: Part, name: str) -> Context:
        settle, is_tidied = partial(self._settle_doubt, part, name), self._is_tidied(part, name)
        is_whole = self._is_whole and len(self.parts) == 1
        return Context(
            self.reading, is_tidied, part.place, settle, part.proves, part.notes, is_whole
        )

    def _understood(self, name: str) -> Column:
        raws, agreed = self.raw(name), self._types.get(name)
        if len(raws) == 1 and not agreed and isinstance(raws[0], Column):
            return self._without_marked(raws[0])
        if len(raws) > 1:
            examined = [
                examine(name, raw, part.source, self.context(part, name))
                for part, raw in zip(self.parts, raws, strict=True)
            ]
            evidence, raws = [seen for seen, _ in examined], [parsed for _, parsed in examined]
            agreed = reconcile(name, evidence, self.context(self.parts[0], name))
            self.parts[0].notes += agreed.notes
        if not (agreed and (variable := agreed.variable)):
            return self._guessed(name, raws)[0] or self._levels(name, None)
        if variable.kind == "text":
            return self._levels(name, None) if self._is_whole else self.category(name)
        pieces = [] if agreed.is_certain else self._guessed(name, raws)
        alike = [one for one in pieces if one and one.kind == variable.kind]
        if len(alike) == len(raws) and not any(one.unit in MULTIPLIERS for one in alike):
            column = joined(alike)
        else:  # Another file's format is no guide, unless its proofs make it one.
            column = self._read_as(name, raws, replace(variable, locale_format=None))
        # A recipe keeps the table's first unit and format, whichever block it is learnt from.
        first, then = (column, variable) if self._is_whole else (variable, column)
        locale_format = first.locale_format or then.locale_format
        return replace(column, unit=first.unit or then.unit, locale_format=locale_format)

    def _guessed(self, name: str, raws: list[Raw]) -> list[Column | None]:
        """Read each part as it seems alone. A part that seems to have levels gives None."""
        pieces = (
            raw if isinstance(raw, Column) else self._cells(part, name, raw).understood()
            for part, raw in zip(self.parts, raws, strict=True)
        )
        return [piece and self._without_marked(piece) for piece in pieces]

    def _read_as(self, name: str, raws: list[Raw], variable: Variable) -> Column:
        pieces, is_exact = [], self.reading.is_exact
        for part, raw in zip(self.parts, raws, strict=True):
            piece = self._without_marked(
                raw if isinstance(raw, Column) else self._cells(part, name, raw).read_as(variable)
            )
            if piece.unit == DAYS != variable.unit and (is_exact or part.arrow is not None):
                raise DataError(
                    f"Column {shown(name)} of {part.source} holds durations, and the model does "
                    "not say that its numbers are days. Store it as numbers, or fit again."
                )
            piece = piece.as_numbers() if variable.kind == "number" else piece
            is_count = (piece.kind, variable.kind) == ("flag", "number")
            is_other = piece.kind != variable.kind and not is_count
            if is_other or (part.delimiter and lacks_its_unit(variable, piece, self.reading)):
                # A typed column is held to the same test as a written one.
                piece = self._cells(part, name, as_cells(piece)).read_as(variable)
            if not is_exact:
                piece = replace(piece, is_single=False, offsets=None)
            pieces.append(replace(piece, kind="number") if is_count else piece)
        return joined(pieces)

    def _levels(self, name: str, known: frozenset[str] | None) -> Column:
        raws = ((part.as_written or part.load)(part.position(name)) for part in self.parts)
        pieces = [raw if isinstance(raw, Column) else Coded.of(raw) for raw in raws]
        if self._is_whole:
            counts = joint_counts(counts_of(one) for one in pieces if isinstance(one, Coded))
            spelling = self.spelling(name, counts, known)
            self.parts[0].notes += spelling.notes
        else:
            agreed = self._types.get(name)
            spelling = (agreed and agreed.spelling) or self.spelling(name, None, None)
        # New rows only look their levels up, so several times may find the same one.
        as_text = partial(Column.as_levels, name=name) if known is None else Column.as_text
        return joined(
            [
                spelling.column(piece)
                if isinstance(piece, Coded)
                else spelling.applied_to(as_text(self._without_marked(piece)))
                for piece in pieces
            ]
        )

    def _cells(self, part: Part, name: str, cells: Sequence[str] | Coded) -> Cells:
        return Cells(name, cells, self.context(part, name))

    def _without_marked(self, column: Column) -> Column:
        """Apply `na` to values that came typed, or that were written in another way."""
        if not self.reading.na or column.kind not in ("number", "text"):
            return column
        spellings = set(self.reading.na)
        pairs = filter(None, map(parse_number, self.reading.na))
        parsed = (pair[pair[0] is None or self.reading.decimal == ","] for pair in pairs)
        numbers = [number for number in parsed if isinstance(number, float)]
        numbers += [code for code, text in column.labels.items() if text in spellings]
        marked = np.array(numbers, np.float32 if column.is_single else float)
        if column.kind == "text":
            spellings |= {column.labels.get(code) or label("number", code) for code in numbers}
            marked = np.flatnonzero([level in spellings for level in column.levels])
        values = np.where(np.isin(column.values, marked), np.nan, column.values)
        return replace(column, values=values)

    def _is_tidied(self, part: Part, name: str) -> bool:
        is_hand_typed = part.is_hand_typed or not self.reading.is_exact
        return is_hand_typed and not self.is_among(name, self.reading.verbatim)

    def _settle_doubt(
        self, part: Part, name: str, cell: str, choices: tuple[str, str], usual: str | None
    ) -> str | None:
        """Choose by the rest of the column, then its file, then the other files, or else guess."""
        agreed = self._types.get(name)
        if agreed and (proved := agreed.formats.get(part.source)) in choices:
            return proved
        alike = (other.proves(choices) for other in self.parts if other.delimiter == part.delimiter)
        proofs = part.proves(choices) or set().union(*alike)
        if len(proofs) == 1:
            return next(iter(proofs))
        guess = (
            usual if usual in choices else likeliest(cell, choices, part.delimiter, bool(proofs))
        )
        self.guesses.add((choices, guess))
        return guess
