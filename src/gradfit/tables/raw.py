"""A column as a reader gives it: typed already, or as cells of text that have yet to be parsed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Indices
from gradfit.tables.column import CodedColumn, Column

# This word joiner cannot be seen. It sets a quoted word apart wherever that must be plain text.
QUOTED_MARK = "\u2060"
# If more than so many of so many first cells differ, there are some 20,000 different ones or more.
FIRST_DISTINCT, FIRST_CELLS = 1000, 1024
# This turns a cell into its shape, which has a 9 for each of its digits.
NINES = bytes.maketrans(b"012345678", b"9" * 9)


class Quoted(str):
    """A cell such as "NA" whose quotes say that it is text. It differs from the bare word."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quoted) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Shapes(NamedTuple):
    """Cells in UTF-8, each of which has a start in the `data` and one of the `distinct` shapes."""

    data: NDArray[np.uint8]
    starts: Indices
    distinct: list[bytes]
    codes: NDArray[np.integer]


@dataclass(frozen=True)
class Coded:
    """Cells of text: the different ones, in the order that they first come, and each row's.

    The entries are the cells as they are stored, which here is each different one once.
    """

    texts: list[str]
    codes: NDArray[np.integer]

    @classmethod
    def of(cls, cells: Sequence[str] | Coded) -> Coded:
        if isinstance(cells, Coded):
            return cells
        places = {cell: k for k, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(places), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells)))

    @cached_property
    def counts(self) -> Indices:
        """The number of rows that have each text."""
        return np.bincount(self.codes, minlength=len(self.texts))

    @property
    def entries(self) -> int:
        return len(self.texts)

    def entry(self, place: int) -> str:
        return self.texts[place]

    def entries_at(self, places: Indices) -> Coded:
        return Coded([self.texts[k] for k in places.tolist()], np.arange(len(places)))

    def by_row[T: np.generic](self, of_entries: NDArray[T]) -> NDArray[T]:
        return of_entries[self.codes]

    def shapes(self) -> Shapes:
        cells = [text.encode(errors="replace") for text in self.texts]
        places: dict[bytes, int] = {}
        codes = [places.setdefault(cell.translate(NINES), len(places)) for cell in cells]
        data, starts = np.frombuffer(b"".join(cells), np.uint8), np.cumsum([0, *map(len, cells)])
        return Shapes(data, starts, list(places), np.array(codes))

    def signs_among(self, signs: str) -> set[str]:
        """Return those of some characters that a cell has."""
        return set(filter("".join(self.texts).__contains__, signs))

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[str]:
        return map(self.texts.__getitem__, self.codes.tolist())

    def __getitem__(self, rows: slice) -> Coded:
        present, codes = np.unique(self.codes[rows], return_inverse=True)
        return Coded([self.texts[k] for k in present.tolist()], codes)


Raw = Column | Coded | Sequence[str]


def seem_distinct(cells: Coded | Sequence[str]) -> bool:
    """Tell whether there are many cells, and the first of them nearly all differ."""
    if isinstance(cells, Coded):
        return len(cells) >= FIRST_CELLS and int(cells.codes[:FIRST_CELLS].max()) >= FIRST_DISTINCT
    return len(set(cells[:FIRST_CELLS])) > FIRST_DISTINCT


def as_cells(raw: Raw) -> Coded:
    """Return any column as cells of text, in which a missing value is empty."""
    if not isinstance(raw, Column):
        return Coded.of(raw)
    text = raw.as_text()
    return Coded([*text.levels, ""], text.recoded(np.arange(len(text.levels)), len(text.levels)))[:]


def levels_of(raw: Raw) -> Column:
    """Take each different value for a level, in ascending order."""
    if isinstance(raw, Column):
        return raw.as_levels()
    cells = Coded.of(raw)
    places = {text: k for k, text in enumerate(sorted(set(cells.texts) - {""}))}
    codes = np.array([places.get(text, -1) for text in cells.texts], np.int32)
    return CodedColumn.of(codes[cells.codes], list(places), ordered=True)


def category_of(categories: Raw, codes: NDArray[np.signedinteger]) -> Column:
    """Return a frame's categorical column, in the order of its categories. A code may be -1."""
    text = categories.as_levels() if isinstance(categories, Column) else None
    if text and np.array_equal(text.values, np.arange(len(text.values))):
        return CodedColumn.of(codes, text.levels, ordered=True)  # Numbers need not become text.
    levels = as_cells(categories) if isinstance(categories, Column) else categories
    return CodedColumn.of(codes, list(levels), ordered=True)


def joined_cells(pieces: Iterable[Raw]) -> Coded:
    places: dict[str, int] = {}
    codes = [
        np.array([places.setdefault(x, len(places)) for x in cells.texts], np.int32)[cells.codes]
        for cells in map(as_cells, pieces)
    ]
    return Coded(list(places), np.concatenate(codes))
