"""The rows, clusters and degrees of freedom that errors allow for, as fixest counts them.

Singletons are left out. An effect uses a degree of freedom for each level but one, and none if each
level lies within one cluster (Cameron and Miller 2015). The same holds for a category that keeps
its coefficients.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.inference.covariance.clusters import Clusters, occupied, sum_by_cluster, ways_of
from gradfit.inference.kernels.rules import cluster_factor
from gradfit.inference.kernels.sums import count_levels, is_nested
from gradfit.rows import Rows, Subset, as_dense
from gradfit.runtime.arrays import Codes, Flags, Indices
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.linalg.basis import Basis

# This many rows are enough to show that most columns are not confined to one row or cluster.
FIRST_ROWS = 64


class Counts(NamedTuple):
    n: int  # This is the number of observations.
    df: int  # This is n less all the coefficients and levels.
    clustered_df: int  # This leaves out the levels that are nested in a cluster.
    clusters: tuple[int, ...] = ()  # Each way of clustering has this many.
    centred_ways: tuple[int, ...] = ()  # An effect centres the columns in these ways' clusters.
    # Beside effects, these columns rest on one cluster or row, which the effects would hide.
    lone: Flags | np.bool_ = np.False_

    @property
    def cluster_factor(self) -> float:
        """A clustered covariance is multiplied by this."""
        return float(cluster_factor(min(self.clusters), self.n, self.clustered_df))


def counts_of(
    rows: Rows, basis: Basis, absorbed: Absorbed | None = None, categories: Sequence[Indices] = ()
) -> Counts:
    """`rows` still hold any effects. Each term that is one category has its columns listed."""
    nested = [
        columns
        for columns in categories
        if any(_is_nested(rows, columns, clusters) for clusters in ways_of(rows))
    ]
    if absorbed is None:
        df = rows.observations - basis.rank
        # One degree of freedom is still spent on the mean.
        unspent = (
            _rank_of(basis, [np.arange(int(rows.has_intercept)), *nested]) - 1 if nested else 0
        )
        return Counts(rows.observations, df, df + unspent, rows.label_counts)
    dropped = np.empty(0, bool) if absorbed.singletons is None else absorbed.singletons
    n, labels = rows.observations - int(np.count_nonzero(dropped)), absorbed.within.labels
    df, unspent, centred = n - basis.rank - 1, _rank_of(basis, nested) if nested else 0, set[int]()
    for codes, size in zip(*absorbed.effects, strict=True):
        levels = max(_remaining(codes, size, dropped) - 1, 0)
        ways = [way for way, its in enumerate(labels) if is_nested(codes, size, its, dropped)]
        df, unspent = df - levels, unspent + levels * bool(ways)
        centred.update(ways)
    clusters = tuple(_remaining(labels[way], size, dropped) for way, size in ways_of(rows))
    return Counts(n, df, df + unspent, clusters, tuple(centred), lone_columns(rows))


def _remaining(codes: Codes | Indices, size: int, dropped: Flags) -> int:
    return int(count_levels(codes, size, dropped)) if len(dropped) else size


def _is_nested(rows: Rows, columns: Indices, clusters: Clusters) -> bool:
    """Tell whether each level of a category lies within one cluster, any base level included."""
    if len(columns) + 1 < clusters.size or clusters.size > rows.traits.max_rows_held:
        return False
    ones = int(rows.has_intercept)
    dummies = rows.select_columns(np.append(np.arange(ones), columns))
    sums = sum_by_cluster(dummies, clusters, 1, lambda block: np.ones((1, block.size)))[:, 0]
    base = sums[:, -1] * (1 - dummies.centres.sum()) - sums[:, ones:-1].sum(axis=1)
    levels = np.column_stack([occupied(dummies, sums)[:, ones:], base > 1e-9 * sums[:, -1]])
    return bool(levels.sum(axis=0).max() <= 1)


def _rank_of(basis: Basis, terms: list[Indices]) -> int:
    """Return the dimension of the space that the columns of these terms span."""
    columns = np.concatenate(terms)
    null = basis.null * np.where(basis.sizes > 0, basis.sizes, 1)
    others = np.delete(null / np.linalg.norm(null, axis=1, keepdims=True), columns, axis=1)
    # The combinations of null vectors that use no other column each take one dimension away.
    shared = int(np.linalg.matrix_rank(others, 1e-7)) if others.size else 0
    return len(columns) - (len(null) - shared)


def lone_columns(rows: Rows) -> Flags:
    """Flag the columns that are zero outside one cluster, or else outside one observation.

    Absorbing fixed effects spreads such a column over other rows, so these must be the raw ones.
    """

    def extremes(block: Subset) -> Indices:
        """Return the least label, and minus the greatest, at which each column is not zero."""
        least = most = np.array(block.labels or [block.positions])
        if not block.labels and block.frequencies is not None:
            most = least + (block.frequencies > 1)
        nonzero = as_dense(block.X) != 0
        return np.where(nonzero, np.array([least, -most])[..., None], rows.n).min(axis=2)

    def are_lone(blocks: Iterable[Indices]) -> Flags:
        least, minus_greatest = np.min(list(blocks), axis=0)
        return np.asarray((least >= -minus_greatest).any(axis=0))

    if (lone := are_lone([extremes(rows.sample(FIRST_ROWS, 0))])).any():
        lone[: rows.has_intercept] = True  # A selection of columns keeps any intercept.
        lone[lone] = are_lone(rows.select_columns(np.flatnonzero(lone)).map_blocks(extremes))
    return lone
