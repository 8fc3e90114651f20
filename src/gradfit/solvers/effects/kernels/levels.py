"""Counting, sorting and following the codes of fixed effects."""

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Unsigned
from gradfit.runtime.compiled.jit import helper, kernel


@kernel
def count_levels(codes: Unsigned, count: int) -> tuple[Unsigned, bool]:
    """Return the number of rows in each level, and whether the codes ascend."""
    sizes, previous, ascends = np.zeros(count, np.uint32), np.uint32(0), True
    for code in codes:
        sizes[code] += 1
        previous, ascends = code, ascends & (code >= previous)
    return sizes, ascends


@kernel
def sum_by_level(codes: Unsigned, values: Floats, count: int) -> Floats:
    sums = np.zeros(count)
    for i in range(len(codes)):
        sums[codes[i]] += values[i]
    return sums


@kernel
def sort_by_level(codes: Unsigned, sizes: Unsigned, rows: Unsigned) -> Unsigned:
    """Return the listed rows in the order of their codes, and otherwise in the order given."""
    places, order, place = np.empty_like(sizes), np.empty_like(rows), 0
    for level in range(len(sizes)):
        places[level], place = place, place + sizes[level]
    for row in rows:
        code = codes[row]
        order[places[code]] = row
        places[code] += 1
    return order


@kernel
def cell_ends(groups: Unsigned, nodes: Unsigned, count: int) -> tuple[Unsigned, Unsigned]:
    """Return the row after each run of one group and the same nodes, and each group's runs."""
    stops, runs, found = np.empty(len(groups), np.uint32), np.zeros(count, np.uint32), 0
    for i in range(1, len(groups)):
        is_new = groups[i] != groups[i - 1]
        for k in range(len(nodes)):
            is_new |= nodes[k, i] != nodes[k, i - 1]
        stops[found], found = i, found + is_new
    stops[found] = len(groups)
    for stop in stops[: found + 1]:
        runs[groups[stop - 1]] += 1
    return stops[: found + 1], runs


@kernel
def peel_singletons(codes: Unsigned, sizes: Unsigned) -> Flags:
    """Flag each row that is alone in a level, once those flagged before it are set aside.

    `codes` has a row for each effect, with the levels of all numbered together. The exclusive or of
    the numbers of a level's rows names its last one.
    """
    rows, sizes = np.zeros_like(sizes), sizes.copy()
    peeled, waiting, count = np.zeros(codes.shape[1], np.bool_), np.empty_like(sizes), 0
    for e in range(len(codes)):
        for i in range(codes.shape[1]):
            rows[codes[e, i]] ^= i
    for level in range(len(sizes)):
        if sizes[level] == 1:
            waiting[count], count = level, count + 1
    while count:
        count -= 1
        if sizes[waiting[count]] == 1:
            row = rows[waiting[count]]
            peeled[row] = True
            for e in range(len(codes)):
                level = codes[e, row]
                rows[level] ^= row
                sizes[level] -= 1
                if sizes[level] == 1:
                    waiting[count], count = level, count + 1
    return peeled


@helper
def _root(parents: Unsigned, level: int) -> int:
    while parents[level] != level:
        parents[level] = level = parents[parents[level]]
    return level


@kernel
def connect(
    earlier: Unsigned, later: Unsigned, earlier_count: int, later_count: int
) -> tuple[Unsigned, Unsigned]:
    """For each level of two effects, return the later one's first level that rows connect it to."""
    parents, parts = np.arange(later_count).astype(np.uint32), later_count
    met = np.full(earlier_count, later_count, np.uint32)
    for i in range(len(later)):
        if met[earlier[i]] != later_count and met[earlier[i]] != later[i]:
            one, other = _root(parents, met[earlier[i]]), _root(parents, later[i])
            if one != other:
                parents[max(one, other)], parts = min(one, other), parts - 1
        met[earlier[i]] = later[i]
        if parts == 1:
            return np.zeros_like(met), np.zeros_like(parents)
    for level in range(later_count):
        parents[level] = parents[parents[level]]
    for level in range(earlier_count):
        met[level] = parents[met[level]]
    return met, parents
