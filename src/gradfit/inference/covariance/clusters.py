"""The clusters of each way of clustering, the cells in which ways meet, and sums within either."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from gradfit.errors import DataError
from gradfit.inference.kernels.sums import add_at, find_cells
from gradfit.rows import Rows, Stretch, Subset, target_only
from gradfit.runtime.arrays import Flags, Floats, Indices, distinct

# If the clusters are scattered, each stretch has sums for most of them, which one thread must add.
# So a stretch has the first number of rows for each cluster. With under the second, its sums would
# take too much memory for what they save.
LONG_STRETCH, SHORT_STRETCH = 16, 4
# The threads get at least this many stretches to share, each with at most so many factors.
STRETCHES, FACTORS = 8, 2_000_000


class SparseBlock(NamedTuple):
    """All the rows of a sparse design, with the methods of a `Stretch` that scores need."""

    whole: Subset
    size: int
    labels: tuple[Indices, ...]
    first: int = 0

    def copied(self, picks: Indices) -> Subset:
        assert self.whole.sparse_X is not None
        return Subset(self.whole.table[picks], sparse_X=self.whole.sparse_X[picks])

    def residuals(self, coefs: Floats) -> Floats:
        return self.whole.y - coefs @ self.whole.X.T


type Block = Stretch | SparseBlock


class Clusters(NamedTuple):
    """The clusters of one label column."""

    way: int
    size: int  # There are this many.

    @property
    def sign(self) -> int:
        """Their sums enter a multiway meat with this sign."""
        return 1

    def of(self, block: Block | Subset) -> Indices:
        """Return the number of each row's cluster."""
        return block.labels[self.way]


class Cells(NamedTuple):
    """Some of the pairs of a cluster or cell of `outer` and a cluster of `inner` that have rows."""

    outer: Clusters | Cells
    inner: Clusters
    keys: Indices  # These ascend, and each is the outer number × inner.size + the inner one.
    starts: Indices  # The keys of each outer number start here.

    @property
    def size(self) -> int:
        return len(self.keys)

    @property
    def sign(self) -> int:
        return -self.outer.sign

    def of(self, block: Block | Subset) -> Indices:
        """Return the number of each row's cell, or −1 if that is not among these."""
        outer, inner = self.outer.of(block), self.inner.of(block)
        return np.asarray(find_cells(outer, inner, self.inner.size, self.keys, self.starts))


def ways_of(rows: Rows) -> list[Clusters]:
    return [Clusters(way, size) for way, size in enumerate(rows.label_counts)]


def clusters_and_cells(rows: Rows) -> Iterator[Clusters | Cells]:
    """Yield each way's clusters, and the cells of every set of several ways."""

    def with_later(outer: Clusters | Cells, later: list[Clusters]) -> Iterator[Clusters | Cells]:
        yield outer
        for place, inner in enumerate(later, 1):
            for cells in _cells(rows, outer, inner):
                yield from with_later(cells, later[place:])

    # With the finest way outermost, each row's cell is found among the fewest others.
    ways = sorted(ways_of(rows), key=lambda clusters: -clusters.size)
    for place, clusters in enumerate(ways, 1):
        yield from with_later(clusters, ways[place:])


def _cells(rows: Rows, outer: Clusters | Cells, inner: Clusters) -> Iterator[Cells]:
    """Yield the cells in as many parts as memory requires, since each row may have its own."""
    limit, low = int(min(rows.n, max(rows.traits.max_rows_held / 2, 1))), 0
    while True:
        parts, held = [], 0
        for part in target_only(rows).map_stretches(partial(_keys_from, low, outer, inner)):
            parts.append(part)
            if (held := held + len(part)) > 3 * limit:
                parts, held = [distinct(np.concatenate(parts))[: limit + 1]], limit
        keys = distinct(np.concatenate(parts))[: limit + 1]
        starts = keys[:limit].searchsorted(np.arange(outer.size + 1) * inner.size)
        yield Cells(outer, inner, keys[:limit], starts)
        if len(keys) <= limit:
            return
        low = int(keys[limit])


def _keys_from(low: int, outer: Clusters | Cells, inner: Clusters, block: Block) -> Indices:
    keys = distinct(outer.of(block) * inner.size + inner.of(block))
    return keys[keys.searchsorted(low) :]


def sum_by_cluster(
    rows: Rows, clusters: Clusters | Cells, count: int, factors_of: Callable[[Block], Floats]
) -> Floats:
    """Sum the weighted rows in each cluster, once for each of `count` rows of factors.

    The result is clusters × count × columns, with a last column for the weighted factors alone.
    """
    size, width = clusters.size, rows.width
    if rows.traits.dense_is_costly:
        whole = rows.materialise()
        labels = clusters.of(block := SparseBlock(whole, len(whole), whole.labels))
        inside, totals = np.flatnonzero(labels >= 0), []
        for factors in factors_of(block) * whole.weights:
            picks = sparse.csr_array(
                (factors[inside], (labels[inside], inside)), (size, len(whole))
            )
            totals.append(np.column_stack([(picks @ whole.X).toarray(), picks.sum(axis=1)]))
        return np.stack(totals, axis=1)
    if size > rows.traits.max_rows_held:
        raise DataError(
            f"The sums of {size:,} clusters in {width:,} columns need more memory than this fit "
            "may use. Raise memory, or use fewer clusters."
        )

    def work(stretch: Stretch) -> tuple[Indices, Floats]:
        return stretch.sum_by_label(factors_of(stretch), clusters.of(stretch), size)

    sums = np.zeros((size, count, width + 1))
    length = min(LONG_STRETCH * size, rows.n // STRETCHES, FACTORS // count)
    for labels, part in rows.map_stretches(work, length * (length >= SHORT_STRETCH * size)):
        add_at(sums, labels, part)
    return sums


def occupied(rows: Rows, sums: Floats) -> Flags:
    """Flag the clusters × columns of `sums` that are not zero once the centres are added back."""
    shift = sums[:, -1:] * rows.centres
    return np.asarray(np.abs(sums[:, :-1] + shift) > 1e-9 * np.abs(shift))
