"""Take the largest effect out of a right-hand side, and put it back into the solution.

X is laid out as in `elimination`.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Unsigned
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, splat, store, total

# Sums over rows go by stretches of this many, which stay in the first cache.
STRETCH = 512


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


@helper
def _add_at(sums: Floats, codes: Unsigned, values: Floats) -> None:
    for i in range(len(codes)):
        sums[codes[i]] += values[i]


@helper
def _add_from(values: Floats, codes: Unsigned, out: Floats) -> None:
    for i in range(len(codes)):
        out[i] += values[codes[i]]


@helper
def _less_means(
    factors: Floats, weights: Floats, means: Floats, groups: Unsigned, out: Floats
) -> None:
    for i in range(len(groups)):
        out[i] = factors[i] - (weights[i] if len(weights) else 1.0) * means[groups[i]]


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
    for group in range(span.first, span.last):
        means[group] = 0.0
    _add_at(means, groups[span.start : span.stop], factors[span.start : span.stop])
    for group in range(span.first, span.last):
        means[group] *= reciprocals[group]
    if not len(others) + X.shape[1]:
        return
    left = np.empty(STRETCH)
    for first in range(span.start, span.stop, STRETCH):
        rows = slice(first, min(first + STRETCH, span.stop))
        _less_means(factors[rows], weights[rows], means, groups[rows], left)
        for e in range(len(others)):
            _add_at(by_level, others[e, rows], left)
        for j in range(0, X.shape[1], LANES):
            even = odd = splat(0.0)
            for k in range(0, rows.stop - first - 1, 2):
                even += left[k] * load(X, first + k, j)
                odd += left[k + 1] * load(X, first + k + 1, j)
            if (rows.stop - first) % 2:
                even += left[rows.stop - first - 1] * load(X, rows.stop - 1, j)
            store(by_x, 0, j, load(by_x, 0, j) + even + odd)


@kernel(allocates=False)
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
    for first in range(span.start, span.stop, STRETCH):
        rows = slice(first, min(first + STRETCH, span.stop))
        values, codes, shares = out[rows], groups[rows], weights[rows]
        for i in range(len(values)):
            products = splat(0.0)
            for j in range(0, X.shape[1], LANES):
                products += load(X, first + i, j) * load(by_x, 0, j)
            values[i] = total(products)
        for e in range(len(others)):
            _add_from(by_level, others[e, rows], values)
        for i in range(len(values)):
            share = (shares[i] if len(shares) else 1.0) * reciprocals[codes[i]]
            means[codes[i]] -= share * values[i]
    _add_from(means, groups[span.start : span.stop], out[span.start : span.stop])


@kernel(allocates=False)
def subtract_means(values: Floats, means: Floats, groups: Unsigned, out: Floats) -> None:
    _less_means(values, out[:0], means, groups, out)
