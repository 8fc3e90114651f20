"""Number the different values of a column, or the combinations of several, in ascending order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Codes, Floats, Indices

# Whole numbers are looked up in a table, if that has at most this many entries for each row.
SPAN = 8
# Every code fits in this many bits, so a pair of codes fits in one integer.
CODE_BITS = 31


def numbered(values: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """Return the different values in ascending order, and the place of each value among them."""
    if len(values) and values.dtype.kind in "fiu":
        low, high = values.min().item(), values.max().item()
        largest = 1 << (62 - len(values).bit_length())
        if -largest < low <= high < largest:
            whole = values.astype(np.int64, copy=False)
            if values.dtype.kind != "f" or (whole == values).all():
                distinct, codes = _whole_numbered(whole, int(low), int(high))
                return distinct.astype(values.dtype), codes
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, places.astype(np.int32)


def distinct_in(whole: Floats) -> Floats:
    """Return the different values among some whole numbers, in ascending order."""
    low, high = float(whole.min(initial=np.inf)), float(whole.max(initial=-np.inf))
    if not 0 <= high - low < SPAN * len(whole):
        return np.unique(whole)
    is_present = np.zeros(int(high - low) + 1, bool)
    is_present[(whole - low).astype(np.intp)] = True
    return is_present.nonzero()[0].astype(np.float64) + low


def _whole_numbered(whole: Indices, low: int, high: int) -> tuple[Indices, Codes]:
    n = len(whole)
    if high - low < SPAN * n:
        shift = 0 if 0 <= low <= n else low
        entries = whole - shift if shift else whole
        is_present = np.zeros(high - shift + 1, bool)
        is_present[entries] = True
        present = np.flatnonzero(is_present)
        if len(present) == high - low + 1:
            return present + shift, np.subtract(whole, low, out=_codes(n), casting="unsafe")
        table = _codes(len(is_present))
        table[present] = np.arange(len(present))
        return present + shift, table.take(entries)
    # Sorting each value with its row in the low bits is several times quicker than an argsort.
    bits = n.bit_length()
    packed = whole << bits
    packed |= np.arange(n)
    packed.sort()
    rows, codes = packed & ((1 << bits) - 1), _codes(n)
    packed >>= bits
    distinct, codes[rows] = _ranked(packed)
    return distinct, codes


def _codes(n: int) -> Codes:
    return np.empty(n, np.int32)


def _ranked(ascending: Indices) -> tuple[Indices, Codes]:
    """Number values that are in order already."""
    is_new = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=is_new[1:])
    return ascending[is_new], np.cumsum(is_new, dtype=np.int32) - 1


def places_in(ascending: NDArray[Any], values: NDArray[Any]) -> Indices:
    """Return the place of each value among some ascending ones, or -1."""
    places = ascending.searchsorted(values).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == values, places, -1)


@dataclass(frozen=True, eq=False)
class Crossing:
    """The combinations of codes that some rows have in several columns, in lexical order.

    Columns are joined two at a time, so that no product of their counts is ever formed.
    """

    codes: tuple[Codes, ...]  # Each column has its code in each combination.

    @classmethod
    def of(cls, columns: Sequence[Codes]) -> tuple[Crossing, Codes]:
        """Return the crossing of some rows, and each row's combination."""
        numbers, crossed = columns[0], [np.arange(columns[0].max() + 1, dtype=np.int32)]
        for column in columns[1:]:
            count = int(column.max()) + 1
            pairs, numbers = numbered(numbers * np.int64(count) + column)
            earlier, last = np.divmod(pairs, count)
            crossed = [*(codes[earlier] for codes in crossed), last.astype(np.int32)]
        return cls(tuple(crossed)), numbers

    def __len__(self) -> int:
        return len(self.codes[0])

    def find(self, columns: Sequence[Codes]) -> Codes:
        """Return each row's combination, or -1. A code of -1 is in none."""
        numbers = columns[0]
        for known, column in zip(self._pairs, columns[1:], strict=True):
            pairs, rows = numbered(_paired(numbers, column))
            numbers = places_in(known, pairs).astype(np.int32)[rows]
        return numbers

    @cached_property
    def _pairs(self) -> list[Indices]:
        def each() -> Iterator[Indices]:
            numbers = self.codes[0]
            for column in self.codes[1:]:
                pairs, numbers = _ranked(_paired(numbers, column))
                yield pairs

        return list(each())


def _paired(first: Codes, second: Codes) -> Indices:
    """The pair is negative if either code is."""
    return first.astype(np.int64) << CODE_BITS | second
