"""What a reader gives: the raw columns of one file, sheet, frame or chunk."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

lazy import pandas as pd
lazy import pyarrow as pa

from gradfit.errors import DataError
from gradfit.runtime.arrays import Floats
from gradfit.tables.cells.locale_format import proved_in
from gradfit.tables.column import Column
from gradfit.tables.raw import Raw
from gradfit.text import listed, shown

# An alias is evaluated only on demand, so a field of these types imports neither library.
type FrameIndex = pd.Index
type ArrowRows = pa.Table
# For the decimal mark and the order of day and month, the choices that some cell requires.
type Proofs = dict[tuple[str, str], set[str]]


class Peaks(NamedTuple):
    """The largest value of each watched column in one chunk. All the values are absolute."""

    rows: int
    sums: Floats
    largest: Floats
    rows_before: Floats
    sums_before: Floats
    has_label: bool


class Hints(NamedTuple):
    """What one chunk suggests of its whole file, which may then have to be read again."""

    peaks: Peaks | None  # It has these if the file may hide totals.
    passes_end: bool  # If this is true, the table ends before the chunk does.


@dataclass
class Part:
    source: str
    names: list[str]
    n: int
    load: Callable[[int], Raw]  # It gives the column at a position.
    place: Callable[[int], str]  # It says where a row is, such as "on line 7 of homes.csv".
    # It gives the rows as they came, so that they can be written out again.
    as_given: Callable[[], Iterable[Sequence[object]]] | None = None
    delimiter: str | None = None
    sheet: str | None = None
    notes: list[str] = field(default_factory=list)
    index: FrameIndex | None = None
    path: Path | None = None
    arrow: ArrowRows | None = None  # A Parquet file's rows are written out again from these.
    # It gives the lines as they are written, if each row is one line and Arrow has read them all.
    lines: Callable[[], Iterable[bytes]] | None = None
    # A Dask partition comes with its share of any target, weights and clusters.
    extras: dict[str, object] = field(default_factory=dict)
    proofs: Proofs = field(default_factory=dict)
    is_hand_typed: bool = False  # People edit CSV files and workbooks by hand.
    # It gives the cells of a column that `load` may have turned into numbers on sight.
    as_written: Callable[[int], Raw] | None = None
    # The records that are not rows are counted by their reason.
    skipped: Counter[str] = field(default_factory=Counter)
    # These rows are such records, which have lost their values and are kept only to be copied.
    not_data: Sequence[int] = ()
    # The rows that had to be mended are counted by what a note says of them.
    mended: Counter[str] = field(default_factory=Counter)
    numbered: int = 0  # Its file has no header, and so many columns are named by their place.
    row_labels: frozenset[str] = frozenset()  # These columns were a frame's index.
    peaks: Callable[[], Peaks] | None = None  # A chunk has it if its file may hide totals.
    # A file from a statistics package may describe its columns in words, as "Hourly wage".
    labels: Mapping[str, str] = field(default_factory=dict)
    # These columns cannot be used, and each has the message that says why.
    flaws: Mapping[str, str] = field(default_factory=dict)
    passes_end: bool = False  # A chunk sets this if it has found that its table has ended.

    def hints(self) -> Hints:
        return Hints(self.peaks() if self.peaks else None, self.passes_end)

    def position(self, name: str) -> int:
        """Return the place of a column. A flaw or a repeated name is refused only here."""
        if name in self.flaws:
            raise DataError(self.flaws[name])
        first, *others = self._positions[name]
        if others:
            advice = (
                " If the header was misread, use header=... or separator=..." * self.is_hand_typed
            )
            raise DataError(
                f"{self.source} has the duplicate column name {shown(name)}, in columns "
                f"{first + 1} and {others[0] + 1}. Rename one, or leave them out.{advice}"
            )
        return first

    def order_of(self, names: Sequence[str]) -> list[int]:
        """Return the places of all the columns, in the order of another part's names."""
        places = {name: iter(positions) for name, positions in self._positions.items()}
        return [next(places[name]) for name in names]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            positions.setdefault(name, []).append(j)
        return positions

    def proves(self, choices: tuple[str, str]) -> set[str]:
        if choices not in self.proofs:
            self.proofs[choices] = proved_in(map(self.load, range(len(self.names))), choices)
        return self.proofs[choices]

    def refuse_other_columns(self, first: Part) -> None:
        if self.names == first.names:
            return
        own, others = Counter(self.names), Counter(first.names)
        if differing := sorted((own - others) | (others - own)):
            raise DataError(
                f"{self.source} and {first.source} have different columns: only one has "
                f"{listed(differing)}."
            )


def in_row(source: str | None, first: int, row: int) -> str:
    return f"in row {first + row}" + (f" of {source}" if source else "")


def unread(_: int) -> Raw:
    """A part that has only names and counts has this in place of `load`."""
    raise NotImplementedError("This part has no values.")


def length(column: Raw) -> int:
    return column.size if isinstance(column, Column) else len(column)
