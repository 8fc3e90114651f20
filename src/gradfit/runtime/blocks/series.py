"""One column of numbers, in memory or in blocks: its sums and its exact order statistics."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.blocks.store import Store
from gradfit.runtime.frequencies import distinct, quantiles_of, ranked, repeated, size_of

# The values are cut into this many ranges for each batch that can be held, and at least this many.
RANGES_EACH, MIN_RANGES = 8, 256


class Series:
    """A column that is one array, or a store whose blocks are arrays.

    An array may have two rows: the values, and the frequency with which each of them occurs.
    """

    def __init__(self, values: Floats | Store) -> None:
        self._values = values

    def each[Result](self, work: Callable[[Floats], Result]) -> list[Result]:
        """Return the result of `work` on each block's values, whatever their frequencies."""
        return self._map(lambda block: work(_split(block)[0]))

    def sum(self, terms: Callable[[Floats], ArrayLike] = np.asarray) -> Floats:
        """Sum a function of the values, or a list of such functions, over the observations."""

        def work(block: Floats) -> Floats:
            values, frequencies = _split(block)
            return np.asarray(repeated(np.asarray(terms(values)), frequencies).sum(axis=-1))

        return reduce(np.add, self._map(work))

    @property
    def size(self) -> int:
        """The number of observations."""
        return sum(self._map(lambda block: size_of(block.shape[-1], _split(block)[1])))

    def where(self, keep: Callable[[Floats], Flags]) -> Series:
        values = self._values
        if isinstance(values, Store):
            return Series(values.through(partial(_kept, keep)))
        return Series(_kept(keep, values))

    def quantiles(self, levels: Floats, are_distinct: bool = False) -> Floats:
        """Return what `np.quantile` would, for all the values or for the distinct ones."""
        if not isinstance(self._values, Store):
            values, frequencies = _split(self._values)
            if are_distinct:
                values, frequencies = np.unique(values), None
            return quantiles_of(values, levels, frequencies)
        ranges = _Ranges(self._values, are_distinct)
        places = levels * (ranges.n - 1)
        below, above = ranges.at(np.array([np.floor(places), np.ceil(places)], np.int64))
        return np.asarray(below + (above - below) * (places - np.floor(places)))

    def ranked(self, ranks: Indices) -> Floats:
        """Return the values that would be at these places, from zero, if all were sorted."""
        if not isinstance(self._values, Store):
            values, frequencies = _split(self._values)
            return ranked(values, ranks, frequencies)
        return _Ranges(self._values, False).at(ranks)

    def _map[Result](self, work: Callable[[Floats], Result]) -> list[Result]:
        values = self._values
        return list(values.map(work)) if isinstance(values, Store) else [work(values)]


def block_of(values: Floats, frequencies: Floats | None) -> Floats:
    """Return values in the form that a `Series` holds them."""
    return values if frequencies is None else np.array([values, frequencies])


def _split(block: Floats) -> tuple[Floats, Floats | None]:
    return (block[0], block[1]) if block.ndim == 2 else (block, None)


def _kept(keep: Callable[[Floats], Flags], block: Floats) -> Floats:
    return block[..., keep(_split(block)[0])]


class _Ranges:
    """The finite values, cut into ranges that are small enough to sort."""

    def __init__(self, store: Store, are_distinct: bool) -> None:
        self._store = store.through(partial(_kept, np.isfinite))
        self._distinct = are_distinct
        self._capacity, n = (
            store.budget.held / 64,
            sum(self._store.map(lambda block: block.shape[-1])),
        )
        count = max(MIN_RANGES, int(RANGES_EACH * n / self._capacity))
        step = max(n // (count * max(len(store) // 8, 8)), 1)
        sketch = np.sort(np.concatenate(list(self._store.map(partial(_thinned, step)))))
        self._edges = np.unique(sketch[:: max(len(sketch) // count, 1)])
        self._counts, self._sizes = reduce(np.add, self._store.map(partial(_counts, self._edges)))
        if are_distinct:  # Blocks may share values, so only gathering them can count them.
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
    return np.sort(_split(block)[0])[step // 2 :: step].copy()


def _counts(edges: Floats, block: Floats) -> Indices:
    """Count the observations in each range, and then the distinct values."""
    values, counts = distinct(*_split(block))
    ends = np.append(values.searchsorted(edges), len(values))
    return np.diff([np.append(0, counts.cumsum())[ends], ends], prepend=0)


def _inside(edges: Floats, ranges: Indices, block: Floats) -> tuple[Floats, Indices]:
    values, counts = distinct(*_split(block))
    wanted = np.isin(edges.searchsorted(values, "right"), ranges)
    return values[wanted], counts[wanted]
