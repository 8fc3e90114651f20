"""Sums by cluster and by bin, and the bootstrap's random multipliers."""

import numpy as np

from gradfit.runtime.arrays import Codes, Flags, Floats, Indices
from gradfit.runtime.compiled.jit import kernel


@kernel
def find_cells(
    outer: Indices, inner: Indices, size: int, keys: Indices, starts: Indices
) -> Indices:
    """Return the place of each `outer × size + inner` among the ascending keys, or −1."""
    places = np.full(len(outer), -1)
    for i in range(len(outer)):
        if outer[i] >= 0:
            key, place = outer[i] * size + inner[i], starts[outer[i]]
            left = starts[outer[i] + 1] - place
            while left > 1:
                half = left // 2
                place, left = place + half * (keys[place + half] <= key), left - half
            if left and keys[place] == key:
                places[i] = place
    return places


@kernel
def count_levels(codes: Codes | Indices, size: int, dropped: Flags) -> int:
    """Count the levels that have a row which is not dropped."""
    present = np.zeros(size, np.bool_)
    for i in range(len(codes)):
        if not dropped[i]:
            present[codes[i]] = True
    return int(present.sum())


@kernel
def is_nested(codes: Codes, size: int, labels: Indices, dropped: Flags) -> bool:
    """Tell whether each level's rows share one label. `dropped` is empty if all the rows count."""
    homes = np.full(size, -1, np.int32)
    for i in range(len(codes)):
        if not (len(dropped) and dropped[i]):
            level = np.uint64(codes[i])
            if (homes[level] >= 0) & (homes[level] != labels[i]):
                return False
            homes[level] = labels[i]
    return True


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
