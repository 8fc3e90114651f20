"""Eliminate the largest effect from the normal equations.

A group is the rows of one of its levels. X is in row order, with `LANES` spare values after its
last row, so that a row is read in whole vectors. What they read past a row's end is never used.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Unsigned
from gradfit.runtime.compiled.jit import IN_ORDER, helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, splat, store

# This many centred rows are added to the Gram matrix at once.
BATCH = 64
# A group's levels are taken one by one if it has under one in the first number of them all, and
# with a batch of other groups' if it has one in the second.
SPARSE, DENSE = 8, 6


class Groups(NamedTuple):
    """Rows that are sorted by the largest effect.

    A cell is a run of a group's rows with the same nodes of the graph. Only a group with several
    cells lists them, since no other adds anything to the graph.
    """

    starts: Unsigned  # Group g has the rows from `starts[g]` to `starts[g + 1]`.
    cells: Unsigned  # Each group has the number of its first cell, and of the one after its last.
    stops: Unsigned  # Each cell ends before this row.
    nodes: Unsigned  # Each cell has a row, with its node in each effect of the graph.


class Weights(NamedTuple):
    of_rows: Floats
    of_cells: Floats
    reciprocals: Floats  # Each group has one over its weight, or zero if it has none.


class Sums(NamedTuple):
    """The blocks of the matrix that is left, by the levels of the small effects, X and the nodes.

    Rows are padded to whole vectors.
    """

    x_by_x: Floats  # Only its lower triangle is right.
    level_by_x: Floats
    level_by_level: Floats  # So is only this one's, and its diagonal lacks the `level_weights`.
    node_by_x: Floats
    node_by_level: Floats
    level_weights: Floats


class Scratch(NamedTuple):
    means: Floats  # This one row has a group's means of X.
    centred: Floats  # These are a batch of rows less their means.
    weighted: Floats
    totals: Floats  # Each of a batch of groups has its weight in each level. It starts as zeros.
    shares: Floats  # These are the totals over minus the group's weight.
    present: Unsigned  # This lists the levels that a group has.


@helper
def _add_gram(left: Floats, right: Floats, count: int, width: int, out: Floats) -> None:
    """Add the products of so many rows to the lower triangle of `out`."""
    for j in range(0, width, 4):
        for k in range(0, j + 4, LANES):
            a = b = c = d = splat(0.0)
            for i in range(count):
                row = load(right, i, k)
                a, b = a + left[i, j] * row, b + left[i, j + 1] * row
                c, d = c + left[i, j + 2] * row, d + left[i, j + 3] * row
            store(out, j, k, load(out, j, k) + a)
            store(out, j + 1, k, load(out, j + 1, k) + b)
            store(out, j + 2, k, load(out, j + 2, k) + c)
            store(out, j + 3, k, load(out, j + 3, k) + d)


@helper(math=IN_ORDER)
def _sum(values: Floats, start: int, stop: int) -> float:
    value = 0.0
    for i in range(start, stop):
        value += values[i]
    return value


@kernel(math=IN_ORDER, allocates=False)
def weigh(groups: Groups, first: int, last: int, into: Weights) -> None:
    """Find the weight of each of these groups' cells, and one over the weight of each group."""
    weights, of_cells, of_groups = into
    for group in range(first, last):
        start = groups.starts[group]
        weight = _sum(weights, start, groups.starts[group + 1])
        of_groups[group] = 1 / weight if weight > 0 else 0.0
        for cell in range(groups.cells[group, 0], groups.cells[group, 1]):
            of_cells[cell], start = _sum(weights, start, groups.stops[cell]), groups.stops[cell]


@kernel(math=IN_ORDER, allocates=False)
def sum_columns(
    groups: Groups,
    first: int,
    last: int,
    levels: Unsigned,
    weights: Weights,
    X: Floats,
    sums: Sums,
    scratch: Scratch,
) -> None:
    """Add these groups to the blocks that have X. `levels` has the codes of each small effect."""
    means, centred, weighted, by_level = (
        scratch.means,
        scratch.centred,
        scratch.weighted,
        sums.level_by_x,
    )
    p, waiting, of_rows = X.shape[1], np.int64(0), weights.of_rows
    for group in range(first, last):
        start, stop = groups.starts[group], groups.starts[group + 1]
        for j in range(0, p, LANES):
            moment = splat(0.0)
            for i in range(start, stop):
                moment += of_rows[i] * load(X, i, j)
            mean, row = moment * weights.reciprocals[group], start
            store(means, 0, j, mean)
            for cell in range(groups.cells[group, 0], groups.cells[group, 1]):
                moment = splat(0.0)
                for i in range(row, groups.stops[cell]):
                    moment += of_rows[i] * (load(X, i, j) - mean)
                for k in range(groups.nodes.shape[1]):
                    node = groups.nodes[cell, k]
                    store(sums.node_by_x, node, j, load(sums.node_by_x, node, j) + moment)
                row = groups.stops[cell]
        for part in range(np.int64(start), np.int64(stop), BATCH):
            count = min(BATCH, stop - part)
            for j in range(0, p, LANES):
                for k in range(count):
                    values = load(X, part + k, j) - load(means, 0, j)
                    store(centred, waiting + k, j, values)
                    store(weighted, waiting + k, j, of_rows[np.uint64(part + k)] * values)
            waiting += count
            if waiting >= BATCH or part + count == groups.starts[last]:
                _add_gram(centred, weighted, waiting, p, sums.x_by_x)
                for e in range(len(levels)):
                    codes = levels[e, part + count - waiting :]
                    for j in range(0, p, LANES):
                        for k in range(waiting):
                            store(
                                by_level,
                                codes[k],
                                j,
                                load(by_level, codes[k], j) + load(weighted, k, j),
                            )
                waiting = np.int64(0)


@helper(math=IN_ORDER)
def _subtract(share: float, scratch: Scratch, slot: int, count: int, out: Floats, row: int) -> None:
    """Take a share of a group's weight in each of its `count` levels off one row of `out`."""
    if SPARSE * count < out.shape[1]:
        for k in range(count):
            out[row, scratch.present[k]] -= share * scratch.totals[slot, scratch.present[k]]
    else:
        for j in range(0, out.shape[1], LANES):
            store(out, row, j, load(out, row, j) - share * load(scratch.totals, slot, j))


@kernel(math=IN_ORDER, allocates=False)
def sum_levels(
    groups: Groups,
    first: int,
    last: int,
    levels: Unsigned,
    weights: Weights,
    sums: Sums,
    scratch: Scratch,
) -> None:
    """Add these groups to the blocks that have only levels and nodes."""
    totals, shares, present, of_rows = (
        scratch.totals,
        scratch.shares,
        scratch.present,
        weights.of_rows,
    )
    by_level, width, slot = sums.level_by_level, totals.shape[1], np.int64(0)
    for e in range(len(levels)):
        for i in range(groups.starts[first], groups.starts[last]):
            sums.level_weights[levels[e, i]] += of_rows[i]
        for earlier in range(e):
            for i in range(groups.starts[first], groups.starts[last]):
                by_level[levels[e, i], levels[earlier, i]] += of_rows[i]
    for group in range(first, last):
        start, stop, count = groups.starts[group], groups.starts[group + 1], np.int64(0)
        for e in range(len(levels)):
            for i in range(start, stop):
                level = present[np.uint64(count)] = levels[e, i]
                count += (totals[slot, level] == 0) & (of_rows[i] > 0)
                totals[slot, level] += of_rows[i]
        reciprocal = weights.reciprocals[group]
        for cell in range(groups.cells[group, 0], groups.cells[group, 1]):
            for k in range(groups.nodes.shape[1]):
                node = groups.nodes[cell, k]
                _subtract(
                    weights.of_cells[cell] * reciprocal,
                    scratch,
                    slot,
                    count,
                    sums.node_by_level,
                    node,
                )
                for e in range(len(levels)):
                    for i in range(start, groups.stops[cell]):
                        sums.node_by_level[node, levels[e, i]] += of_rows[i]
            start = groups.stops[cell]
        if DENSE * count < width:
            for k in range(count):
                _subtract(
                    totals[slot, present[k]] * reciprocal,
                    scratch,
                    slot,
                    count,
                    by_level,
                    present[k],
                )
            for k in range(count):
                totals[slot, present[k]] = 0.0
        else:
            for j in range(0, width, LANES):
                store(shares, slot, j, -reciprocal * load(totals, slot, j))
            slot += 1
        if slot == BATCH or (slot and group == last - 1):
            _add_gram(totals, shares, slot, len(sums.level_weights), by_level)
            for k in range(slot):
                for j in range(0, width, LANES):
                    store(totals, k, j, splat(0.0))
            slot = np.int64(0)


@kernel
def weigh_stars(starts: Unsigned, weights: Floats) -> tuple[Unsigned, Floats]:
    """Return each star's heaviest cell, and one over the star's weight."""
    heaviest, reciprocals = np.empty(len(starts) - 1, np.uint32), np.empty(len(starts) - 1)
    for star in range(len(heaviest)):
        best, most, weight = starts[star], 0.0, 0.0
        for cell in range(starts[star], starts[star + 1]):
            best = cell if weights[cell] > most else best
            most, weight = max(most, weights[cell]), weight + weights[cell]
        heaviest[star], reciprocals[star] = best, 1 / weight if weight > 0 else 0.0
    return heaviest, reciprocals
