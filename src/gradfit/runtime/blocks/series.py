"""One column of numbers, in memory or in blocks: its sums and its exact order statistics."""

from collections.abc import Callable
from functools import partial, reduce
from typing import SupportsFloat

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.blocks.store import Store

# The values are cut into this many ranges for each batch that can be held, and at least this many.
RANGES_EACH, MIN_RANGES = 8, 256


class Series:
    """A column that is one array, or a store whose blocks are arrays."""

    def __init__(self, values: Floats | Store) -> None:
        self._values = values

    def each[Result](self, work: Callable[[Floats], Result]) -> list[Result]:
        """Return the result of `work` on each block."""
        values = self._values
        return list(values.map(work)) if isinstance(values, Store) else [work(values)]

    def total(self, work: Callable[[Floats], SupportsFloat]) -> float:
        return sum(map(float, self.each(work)))

    def where(self, keep: Callable[[Floats], Flags]) -> Series:
        values = self._values
        if isinstance(values, Store):
            return Series(values.through(lambda block: block[keep(block)]))
        return Series(values[keep(values)])

    def quantiles(self, levels: Floats, distinct: bool = False) -> Floats:
        """Return what `np.quantile` would, for all the values or for the distinct ones."""
        if not isinstance(self._values, Store):
            return np.quantile(np.unique(self._values) if distinct else self._values, levels)
        ranges = _Ranges(self._values, distinct)
        places = levels * (ranges.n - 1)
        below, above = ranges.at(np.array([np.floor(places), np.ceil(places)], np.int64))
        return np.asarray(below + (above - below) * (places - np.floor(places)))

    def ranked(self, ranks: Indices) -> Floats:
        """Return the values that would be at these places, from zero, if all were sorted."""
        if not isinstance(self._values, Store):
            return np.sort(self._values)[ranks]
        return _Ranges(self._values, False).at(ranks)


class _Ranges:
    """The finite values, cut into ranges that are small enough to sort."""

    def __init__(self, store: Store, distinct: bool) -> None:
        self._store = store.through(lambda block: block[np.isfinite(block)])
        self._distinct = distinct
        self._capacity, n = store.budget.held / 64, sum(self._store.map(len))
        count = max(MIN_RANGES, int(RANGES_EACH * n / self._capacity))
        step = max(n // (count * max(len(store) // 8, 8)), 1)
        sketch = np.sort(np.concatenate(list(self._store.map(partial(_thinned, step)))))
        self._edges = np.unique(sketch[:: max(len(sketch) // count, 1)])
        self._counts, self._sizes = reduce(np.add, self._store.map(partial(_counts, self._edges)))
        if distinct:  # Blocks may share values, so only gathering them can count them.
            self._counts = np.zeros_like(self._counts)
            for batch in self._batches(np.arange(len(self._counts))):
                self._counts += _counts(self._edges, self._gathered(batch)[0])[0]
        self.n = int(self._counts.sum())
        if not self.n:
            raise ValueError("there are no finite values")

    def at(self, ranks: Indices) -> Floats:
        ends, found = np.cumsum(self._counts), np.empty(ranks.shape)
        ranges = ends.searchsorted(ranks, "right")
        for batch in self._batches(np.unique(ranges)):
            values, counts = self._gathered(batch)
            skipped = ends[batch] - np.cumsum(self._counts[batch])
            inside = np.isin(ranges, batch)
            within = ranks[inside] - skipped[batch.searchsorted(ranges[inside])]
            found[inside] = values[np.cumsum(counts).searchsorted(within, "right")]
        return found

    def _batches(self, ranges: Indices) -> list[Indices]:
        batches = np.cumsum(self._sizes[ranges]) // self._capacity
        return np.split(ranges, np.flatnonzero(np.diff(batches)) + 1)

    def _gathered(self, ranges: Indices) -> tuple[Floats, Floats]:
        """Return the distinct values in these ranges, in order, and how often each counts."""
        parts = self._store.map(partial(_inside, self._edges, ranges))
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        values, places = np.unique(values, return_inverse=True)
        return values, np.ones(len(values)) if self._distinct else np.bincount(places, counts)


def _thinned(step: int, block: Floats) -> Floats:
    return np.sort(block)[step // 2 :: step].copy()


def _counts(edges: Floats, block: Floats) -> Indices:
    """Count the values in each range, and then the distinct ones."""
    ordered = np.sort(block), np.unique(block)
    return np.array([np.diff(x.searchsorted(edges), prepend=0, append=len(x)) for x in ordered])


def _inside(edges: Floats, ranges: Indices, block: Floats) -> tuple[Floats, Indices]:
    values, counts = np.unique(block, return_counts=True)
    wanted = np.isin(edges.searchsorted(values, "right"), ranges)
    return values[wanted], counts[wanted]
