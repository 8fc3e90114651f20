"""What a reader gives: the raw columns of one file, sheet, frame or chunk."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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
    row_labels: frozenset[str] = frozenset()  # These columns were a frame's index.
    peaks: Callable[[], Peaks] | None = None  # A chunk has it if its file may hide totals.
    # A file from a statistics package may describe its columns in words, as "Hourly wage".
    labels: Mapping[str, str] = field(default_factory=dict)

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

    def refuse_other_columns(self, first: Part) -> None:
        if differing := sorted(set(self.names) ^ set(first.names)):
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
    return len(column.values if isinstance(column, Column) else column)
