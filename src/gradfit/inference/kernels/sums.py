"""Sums by cluster and by bin, and the bootstrap's random multipliers."""

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import kernel


@kernel
def by_label(
    table: Floats, width: int, factors: Floats, labels: Indices, count: int
) -> tuple[Indices, Floats]:
    """Return the labels that occur, of `count`, and their rows' sums for each row of `factors`."""
    slots, seen, found = np.zeros(count, np.int32), np.empty(len(labels), np.int64), 0
    for label in labels:
        if not slots[label]:
            seen[found], slots[label], found = label, found + 1, found + 1
    sums = np.zeros((found, len(factors), width))
    for i in range(len(labels)):
        slot = slots[labels[i]] - 1
        for k in range(len(factors)):
            factor = factors[k, i]
            for j in range(width):
                sums[slot, k, j] += factor * table[i, j]
    return seen[:found], sums


@kernel
def add_at(totals: Floats, labels: Indices, sums: Floats) -> None:
    """Do `totals[labels] += sums`, several times quicker than NumPy."""
    for i in range(len(labels)):
        for k in range(sums.shape[1]):
            for j in range(sums.shape[2]):
                totals[labels[i], k, j] += sums[i, k, j]


@kernel
def multipliers(labels: Indices, keys: Indices, values: Floats) -> Floats:
    """Pick one of 256 `values` for each key and label, by the mixing function of SplitMix64."""
    out = np.empty((len(keys), len(labels)))
    for k in range(len(keys)):
        key = np.uint64(keys[k])
        for i in range(len(labels)):
            bits = np.uint64(labels[i]) * np.uint64(0x9E3779B97F4A7C15) + key
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            out[k, i] = values[bits >> np.uint64(56)]
    return out


@kernel
def binned(table: Floats, edges: Floats) -> Floats:
    """Sum the weights and the weighted y under the first edge, on it, before the next, and so on.

    The table is that of a `Subset` with one column.
    """
    bins, under, over = np.zeros((2 * len(edges) + 1, 2)), (0.0, 0.0), (0.0, 0.0)
    for i in range(len(table)):
        y, weight = table[i, 1] * (table[i, 2] > 0), table[i, 2]
        # Most rows are beyond the edges, on a side that no branch could predict.
        is_under, is_over = y < edges[0], y > edges[-1]
        under = under[0] + weight * is_under, under[1] + weight * y * is_under
        over = over[0] + weight * is_over, over[1] + weight * y * is_over
        if is_under == is_over:
            place, size = 0, len(edges)
            while size > 1:
                half = size // 2
                place, size = place + half * (edges[place + half] <= y), size - half
            place = 2 * place + 1 + (edges[place] < y)
            bins[place, 0] += weight
            bins[place, 1] += weight * y
    bins[0, 0], bins[0, 1] = under
    bins[-1, 0], bins[-1, 1] = over
    return bins
