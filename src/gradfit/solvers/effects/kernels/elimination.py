"""Eliminate the largest effect from the normal equations, and put it back afterwards.

A group is the rows of one of its levels. X is in row order, with `LANES` spare values after its
last row, so that a row is read in whole vectors. What they read past a row's end is never used.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Unsigned
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, splat, store, total

# This many centred rows are added to the Gram matrix at once.
BATCH = 64


class Groups(NamedTuple):
    """Rows that are sorted by the largest effect.

    A cell is a run of a group's rows with the same nodes of the graph. Only a group with several
    cells lists them, since no other adds anything to the graph.
    """

    starts: Unsigned  # Group g has the rows from `starts[g]` to `starts[g + 1]`.
    cells: Unsigned  # Each group has the number of its first cell, and of the one after its last.
    stops: Unsigned  # Each cell ends before this row.
    nodes: Unsigned  # Each cell has a row, with its node in each effect of the graph.


class Sums(NamedTuple):
    """The blocks of the matrix that is left, by the levels of the small effects, X and the nodes.

    Rows are padded to whole vectors.
    """

    x_by_x: Floats  # Only its lower triangle is right.
    level_by_x: Floats
    level_by_level: Floats
    node_by_x: Floats
    node_by_level: Floats
    level_weights: Floats


@helper
def _add_gram(centred: Floats, weighted: Floats, count: int, p: int, out: Floats) -> None:
    for j in range(0, p, 4):
        for k in range(0, j + 4, LANES):
            a = b = c = d = splat(0.0)
            for i in range(count):
                row = load(weighted, i, k)
                a, b = a + centred[i, j] * row, b + centred[i, j + 1] * row
                c, d = c + centred[i, j + 2] * row, d + centred[i, j + 3] * row
            store(out, j, k, load(out, j, k) + a)
            store(out, j + 1, k, load(out, j + 1, k) + b)
            store(out, j + 2, k, load(out, j + 2, k) + c)
            store(out, j + 3, k, load(out, j + 3, k) + d)


@helper
def _subtract(
    share: float, totals: Floats, present: Unsigned, count: int, out: Floats, row: int
) -> None:
    """Take a share of a group's weight in each level off one row of `out`."""
    if LANES * count < out.shape[1]:
        for k in range(count):
            out[row, present[k]] -= share * totals[0, present[k]]
    else:
        for j in range(0, out.shape[1], LANES):
            store(out, row, j, load(out, row, j) - share * load(totals, 0, j))


@kernel
def eliminate(
    groups: Groups,
    first: int,
    last: int,
    levels: Unsigned,
    X: Floats,
    weights: Floats,
    group_weights: Floats,
    cell_weights: Floats,
    sums: Sums,
) -> None:
    """Add these groups to the sums. `levels` has a row of codes for each small effect."""
    p, padded = X.shape[1], sums.x_by_x.shape[1]
    means, centred = np.zeros((1, padded)), np.zeros((BATCH, padded))
    weighted = np.zeros((BATCH, padded))
    totals = np.zeros((1, sums.level_by_level.shape[1]))
    present, waiting = np.empty(totals.size, np.uint32), np.int64(0)
    for group in range(first, last):
        start, stop = groups.starts[group], groups.starts[group + 1]
        weight = 0.0
        for i in range(start, stop):
            weight += weights[i]
        group_weights[group], count = weight, np.int64(0)
        reciprocal = 1 / weight if weight > 0 else 0.0
        for j in range(0, p, LANES):
            moment = splat(0.0)
            for i in range(start, stop):
                moment += weights[i] * load(X, i, j)
            store(means, 0, j, moment * reciprocal)
        for i in range(start, stop):
            if not weights[i] > 0:
                continue
            for j in range(0, p, LANES):
                values = load(X, i, j) - load(means, 0, j)
                store(centred, waiting, j, values)
                store(weighted, waiting, j, values := weights[i] * values)
                for e in range(len(levels)):
                    store(
                        sums.level_by_x,
                        levels[e, i],
                        j,
                        load(sums.level_by_x, levels[e, i], j) + values,
                    )
            for e in range(len(levels)):
                level = levels[e, i]
                if totals[0, level] == 0:
                    present[count], count = level, count + 1
                totals[0, level] += weights[i]
                for other in range(len(levels)):
                    sums.level_by_level[level, levels[other, i]] += weights[i]
            if (waiting := waiting + 1) == BATCH:
                _add_gram(centred, weighted, waiting, p, sums.x_by_x)
                waiting = np.int64(0)
        for cell in range(groups.cells[group, 0], groups.cells[group, 1]):
            stop, weight = groups.stops[cell], 0.0
            for i in range(start, stop):
                weight += weights[i]
            for k in range(groups.nodes.shape[1]):
                node = groups.nodes[cell, k]
                for j in range(0, p, LANES):
                    moment = load(sums.node_by_x, node, j)
                    for i in range(start, stop):
                        moment += weights[i] * (load(X, i, j) - load(means, 0, j))
                    store(sums.node_by_x, node, j, moment)
                for e in range(len(levels)):
                    for i in range(start, stop):
                        sums.node_by_level[node, levels[e, i]] += weights[i]
                _subtract(weight * reciprocal, totals, present, count, sums.node_by_level, node)
            cell_weights[cell], start = weight, stop
        for k in range(count):
            level = present[k]
            share = totals[0, level] * reciprocal
            _subtract(share, totals, present, count, sums.level_by_level, level)
        for k in range(count):
            sums.level_weights[present[k]] += totals[0, present[k]]
            totals[0, present[k]] = 0.0
    _add_gram(centred, weighted, waiting, p, sums.x_by_x)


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


class Span(NamedTuple):
    """Some rows, which are all those of some groups. They may be in any order."""

    start: int
    stop: int
    first: int
    last: int


class Design(NamedTuple):
    groups: Unsigned  # Each row has its level of the largest effect.
    others: (
        Unsigned  # Each other effect has a row of codes, which are places in the reduced vector.
    )
    X: Floats  # Its coefficients end the reduced vector, and zeros pad that to whole vectors.


@kernel
def reduce(
    design: Design,
    span: Span,
    weights: Floats,
    reciprocals: Floats,
    factors: Floats,
    means: Floats,
    by_level: Floats,
    by_x: Floats,
) -> None:
    """Sum the rows times their factors, with the groups' part taken out and left in `means`.

    `reciprocals` are of the groups' weights. Empty `weights` are all 1.
    """
    groups, others, X = design
    start, stop = np.uint64(span.start), np.uint64(span.stop)
    for group in range(span.first, span.last):
        means[group] = 0.0
    for i in range(start, stop):
        means[groups[i]] += factors[i]
    for group in range(span.first, span.last):
        means[group] *= reciprocals[group]
    if not len(others) + X.shape[1]:
        return
    left = np.empty(4 * BATCH)
    for first in range(start, stop, np.uint64(len(left))):
        count = min(np.uint64(len(left)), stop - first)
        for k in range(count):
            i = first + k
            left[k] = factors[i] - (weights[i] if len(weights) else 1.0) * means[groups[i]]
            for e in range(len(others)):
                by_level[others[e, i]] += left[k]
        for j in range(0, X.shape[1], LANES):
            moment = load(by_x, 0, j)
            for k in range(count):
                moment += left[k] * load(X, first + k, j)
            store(by_x, 0, j, moment)


@kernel
def expand(
    design: Design,
    span: Span,
    weights: Floats,
    reciprocals: Floats,
    by_level: Floats,
    by_x: Floats,
    means: Floats,
    out: Floats,
) -> None:
    """Turn `means` into the groups' coefficients, given all the others, and predict the rows."""
    groups, others, X = design
    start, stop = np.uint64(span.start), np.uint64(span.stop)
    if not len(others) + X.shape[1]:
        for i in range(start, stop):
            out[i] = means[groups[i]]
        return
    for i in range(start, stop):
        value, products = 0.0, splat(0.0)
        for e in range(len(others)):
            value += by_level[others[e, i]]
        if X.shape[1]:
            for j in range(0, X.shape[1], LANES):
                products += load(X, i, j) * load(by_x, 0, j)
            value += total(products)
        out[i], group = value, groups[i]
        means[group] -= (weights[i] if len(weights) else 1.0) * reciprocals[group] * value
    for i in range(start, stop):
        out[i] += means[groups[i]]
