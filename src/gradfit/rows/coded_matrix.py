"""A design in which a category is one code for each row, and not a column for each level.

Memory and time then follow the columns of the table, however wide the design is (Li and Wood 2020).
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from gradfit.rows.matrices import is_mostly_zeros, steps_between
from gradfit.runtime.arrays import Codes, Flags, Floats, Indices

# This many values are gathered into one matrix at a time, in at least this many rows.
CHUNK_VALUES, MIN_ROWS = 400_000, 2048


class Entry(NamedTuple):
    """One value in each row of a design, and the column that holds it.

    A plain column has only values, a category has only codes, and their product has both.
    """

    first: int  # This is the column of the code 0, and the only column if there are no codes.
    width: int  # Every code is less than this.
    codes: Codes | None  # A row whose code is -1 has no value, as the base level has none.
    values: Floats | None  # Every value is 1 if there are none.

    def at(self, rows: slice | Indices) -> Entry:
        first, width, codes, values = self
        return Entry(
            first,
            width,
            None if codes is None else codes[rows],
            None if values is None else values[rows],
        )

    def contiguous(self) -> Entry:
        values = None if self.values is None else np.ascontiguousarray(self.values)
        return self._replace(values=values)

    def addresses(self) -> tuple[int, ...]:
        """Return the entry as the kernels read it."""
        first, width, codes, values = self
        where = (0, 0) if values is None else (values.ctypes.data, *values.strides)
        return first, width, 0 if codes is None else codes.ctypes.data, *where


class CodedMatrix:
    """Some rows of a design. No two entries share a column in one row, and none is copied."""

    dtype = np.dtype(np.float64)

    def __init__(
        self, entries: Sequence[Entry], n: int, width: int, effects: tuple[Codes, ...] = ()
    ) -> None:
        """`effects` has the codes of each fixed effect. They follow the rows, with no columns."""
        self.entries, self.shape, self.effects = entries, (n, width), effects

    @classmethod
    def of(cls, columns: Iterable[Floats], n: int) -> Self:
        """Return the matrix of some plain columns."""
        entries = [Entry(j, 1, None, column) for j, column in enumerate(columns)]
        return cls(entries, n, len(entries))

    @classmethod
    def empty(cls, width: int = 0) -> Self:
        """Return a matrix with no rows."""
        return cls([], 0, width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Indices) -> CodedMatrix:
        n = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        entries = [entry.at(rows) for entry in self.entries]
        return CodedMatrix(entries, n, self.shape[1], tuple(codes[rows] for codes in self.effects))

    @cached_property
    def plain(self) -> dict[int, Floats]:
        """The values of each entry that has no codes, by its column."""
        return {
            first: values
            for first, _, codes, values in self.entries
            if codes is None and values is not None
        }

    @cached_property
    def coded(self) -> list[tuple[int, int, Codes, Floats | None]]:
        """The entries that have codes."""
        return [
            (first, width, codes, values)
            for first, width, codes, values in self.entries
            if codes is not None
        ]

    def __matmul__(self, coef: Floats) -> Floats:
        """Multiply by a vector, or by a matrix with a row for each column."""
        n, columns = len(self), list(self.plain.values())
        slopes = coef[list(self.plain)]
        if (whole := as_matrix(columns)) is not None:
            products: Floats = whole @ slopes
        else:
            products = np.empty((n, *coef.shape[1:]))
            for rows in row_slices(n, len(columns)):
                chunk = np.array([column[rows] for column in columns])
                chunk = chunk.reshape(len(columns), rows.stop - rows.start)
                np.matmul(chunk.T, slopes, out=products[rows])
        for first, width, codes, values in self.coded:
            table = np.concatenate([coef[first : first + width], np.zeros_like(coef[:1])])
            found = table.take(codes, axis=0)
            products += found if values is None else (values * found.T).T
        return products

    def effect(self, k: int, values: Floats) -> Floats:
        """Return each row's value of the `k`th fixed effect, from that of each level."""
        return values.take(self.effects[k])

    def chunks(self) -> Iterator[tuple[slice, Floats | sparse.csr_array]]:
        """Yield a few rows at a time, as an array or else as a CSR matrix."""
        is_sparse = is_mostly_zeros(self.shape[1], len(self.entries))
        for rows in row_slices(*self.shape):
            yield rows, self[rows].tocsr() if is_sparse else self[rows].toarray()

    def columns(self) -> list[Floats]:
        """Return every column as numbers. Only those of the codes take new memory."""
        others = [j for j in range(self.shape[1]) if j not in self.plain]
        filled = self.select(np.array(others, np.int64)).toarray().T if others else ()
        columns = self.plain | dict(zip(others, filled, strict=True))
        return [columns[j] for j in range(self.shape[1])]

    def select(self, columns: Indices) -> CodedMatrix:
        """Return only these columns, in this order."""
        places, entries = np.full(self.shape[1], -1, np.int32), []
        places[columns] = np.arange(len(columns))
        for first, width, codes, values in self.entries:
            own = places[first : first + width]
            if len(kept := own[own >= 0]):
                start = int(kept.min())
                if codes is not None and not np.array_equal(own, start + np.arange(width)):
                    codes = np.append(np.maximum(own - start, -1), np.int32(-1))[codes]
                entries.append(Entry(start, int(kept.max()) + 1 - start, codes, values))
        return CodedMatrix(entries, len(self), len(columns), self.effects)

    def inserted(self, other: CodedMatrix, column: int) -> CodedMatrix:
        """Return the matrix with another's columns before this one, which must start a term."""
        width = other.shape[1]
        entries = [entry for entry in self.entries if entry.first < column]
        later = [entry for entry in self.entries if entry.first >= column]
        entries += [entry._replace(first=entry.first + column) for entry in other.entries]
        entries += [entry._replace(first=entry.first + width) for entry in later]
        return CodedMatrix(entries, len(self), self.shape[1] + width, self.effects)

    def toarray(self) -> Floats:
        array = np.zeros(self.shape, order="F")
        rows = np.arange(len(self))
        for column, plain in self.plain.items():
            array[:, column] = plain
        for first, _, codes, values in self.coded:
            array[rows, first + np.maximum(codes, 0)] += _amounts(codes, values)
        return array

    def tocsr(self) -> sparse.csr_array:
        shape = n, count = len(self), len(self.entries)
        columns, data = np.empty(shape, np.int32), np.empty(shape)
        for k, (first, _, codes, values) in enumerate(self.entries):
            columns[:, k] = first if codes is None else first + np.maximum(codes, 0)
            data[:, k] = values if codes is None else _amounts(codes, values)
        starts = np.arange(n + 1, dtype=np.int32 if n * count < 2**31 else np.int64) * count
        X = sparse.csr_array((data.ravel(), columns.ravel(), starts), shape=self.shape)
        X.eliminate_zeros()
        return X

    def first_non_finite(self) -> tuple[int, int] | None:
        """Return the row and the column of the first NaN or infinity, if there is one."""
        found = []
        for first, _, codes, values in self.entries:
            if values is not None and not (finite := np.isfinite(values)).all():
                row = int(finite.argmin())
                found.append((row, first + (0 if codes is None else max(int(codes[row]), 0))))
        return min(found, default=None)


def as_matrix(columns: Sequence[Floats]) -> Floats | None:
    """Return a view of them all, if they lie as the columns or the rows of one array would."""
    if len(columns) < 2 or len({column.strides for column in columns}) > 1:
        return None
    first, steps = columns[0], steps_between([column.ctypes.data for column in columns])
    shape, strides = (len(first), len(columns)), (first.strides[0], min(steps))
    if len(steps) > 1 or min(strides) != first.itemsize:
        return None
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def _amounts(codes: Codes, values: Floats | None) -> Floats | Flags:
    """A value that is not finite shows as NaN even in a row that has no column for it."""
    with np.errstate(invalid="ignore"):
        return codes >= 0 if values is None else values * (codes >= 0)


def row_slices(n: int, width: int) -> Iterator[slice]:
    size = max(CHUNK_VALUES // (width + 1), MIN_ROWS)
    return (slice(start, min(start + size, n)) for start in range(0, n, size))
