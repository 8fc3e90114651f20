"""Whole exact fits of groups of a few rows, in one call: each basis, solution and check.

A group has the rows from one of the `edges` to the next. A kernel fits the `groups` that are
listed, and writes at their places in the arrays that follow its other arguments.
"""

from typing import NamedTuple

import numpy as np

from gradfit.losses.formulas import pinball
from gradfit.rows.kernels.residuals import add_precise_score, new_sums, totals
from gradfit.rows.kernels.source import FACTOR, SPARE, WEIGHT
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, fabs, load, splat, sqrt, store, total
from gradfit.runtime.compiled.tiles import (
    add_column_sums,
    add_gram,
    apply_coef,
    apply_transform,
    new_tile,
    nothing_ahead,
    scale_rows,
    symmetric,
    whole_steps,
)
from gradfit.solvers.linalg.kernels.cholesky import factorise, unit_inverse
from gradfit.solvers.quantile.kernels.simplex import UNBOUNDED, simplex

# A fit ends with one of these statuses. It is the first of its measures, which start as zeros.
UNUSUAL, SOLVED = range(2)
# If the root mean square of y is this many times its typical size, its outliers need care.
WILD = 1e3

# These are the least and the most spread, the most condition number, and the rounding of a value.
type Limits = tuple[float, float, float, float]


class Problem(NamedTuple):
    """Rows in one tile, with y last, and their basis."""

    tile: Floats
    scratch: Floats
    spare: Floats  # This is a second tile, for working copies.
    mass: float
    centres: Floats
    gram: Floats  # It holds mean products.
    transform: Floats
    is_plain: bool  # It is set if the columns are within the limits, so one Gram matrix will do.


@helper
def _fill(X: Floats, y: Floats, ones: int, tile: Floats) -> None:
    width = ones + X.shape[1]
    for i in range(len(y)):
        tile[0, i] = 1.0
        for j in range(ones, width):
            tile[j, i] = X[i, j - ones]
        tile[width, i] = y[i]


@helper
def _centre(tile: Floats, j: int, n: int, scratch: Floats) -> float:
    """Subtract the column's value nearest to zero, which costs no row any digits."""
    centre = np.inf
    for i in range(n):
        if scratch[WEIGHT, i] > 0 and abs(tile[j, i]) < abs(centre):
            centre = tile[j, i]
    for i in range(n):
        tile[j, i] -= centre
    return centre


@helper(allocates=True)
def _problem(
    X: Floats, y: Floats, weights: Floats, ones: int, limits: Limits, moments: Floats
) -> Problem:
    """Also write the Gram matrix to `moments`, then the centres, and then the transform."""
    n, width, count, mass = len(y), ones + X.shape[1], whole_steps(len(y)), 0.0
    tile, spare, scratch = new_tile(width + 1, n), new_tile(width + 1, n), new_tile(np.int64(0), n)
    sums, centres = new_tile(width + 1, width + 1), np.zeros(width + 1)
    _fill(X, y, ones, tile)
    for i in range(n):
        scratch[WEIGHT, i] = weights[i] if len(weights) else 1.0
        mass += scratch[WEIGHT, i]
    for j in range(1, ones * (width + 1)):
        centres[j] = _centre(tile, j, n, scratch)
    for i in range(0, count, LANES):
        store(scratch, FACTOR, i, sqrt(load(scratch, WEIGHT, i) * (1 / mass)))
    scale_rows(tile, width + 1, np.int64(0), count, scratch, np.int64(FACTOR), spare)
    add_gram(spare, width + 1, count, sums, nothing_ahead(tile))
    gram = symmetric(sums, width + 1)

    smallest, largest, most_condition, rounding = limits
    lower, pivots = factorise(gram, np.zeros(width))
    transform, is_plain = unit_inverse(lower), True
    for j in range(width + 1):
        is_plain &= smallest * smallest <= gram[j, j] <= largest * largest
    for k in range(width):
        unit, condition, noise = 1 / np.sqrt(pivots[k]), 0.0, 0.0
        for j in range(k + 1):
            transform[k, j] *= unit
            condition += abs(transform[k, j]) * np.sqrt(gram[j, j])
            noise += abs(transform[k, j] * centres[j]) * rounding
        is_plain &= condition <= most_condition and noise < 0.5
    for j in range(width + 1):
        moments[width + 1, j] = centres[j]
        for k in range(width + 1):
            moments[k, j] = gram[k, j]
        for k in range(j, width):
            moments[width + 2 + k, j] = transform[k, j]
    return Problem(tile, scratch, spare, mass, centres, gram, transform, is_plain)


@helper(allocates=True)
def _in_basis(transform: Floats, vector: Floats) -> tuple[Floats, float]:
    """Return `transform @ vector`, and its squared length."""
    out, squares = np.zeros(len(transform)), 0.0
    for k in range(len(transform)):
        for j in range(k + 1):
            out[k] += transform[k, j] * vector[j]
        squares += out[k] * out[k]
    return out, squares


@helper(allocates=True)
def _combination(coef: Floats, transform: Floats) -> Floats:
    """Turn coefficients in the basis into the combination of X and y that gives the residuals."""
    combination = np.zeros(len(coef) + 1)
    for k in range(len(coef)):
        for j in range(k + 1):
            combination[j] -= coef[k] * transform[k, j]
    combination[-1] = 1.0
    return combination


@helper
def _uncentre(combination: Floats, centres: Floats, y_counts: bool, raw: Floats) -> None:
    """Turn such a combination into coefficients for X and y as they were given."""
    for j in range(len(raw)):
        raw[j] = -combination[j]
    for j in range(len(raw) + y_counts):
        raw[0] += combination[j] * centres[j]


@helper
def _term_size(raw: Floats, centres: Floats, gram: Floats) -> float:
    """This is the compiled form of `gradfit.solvers.linalg.basis.term_size`."""
    terms = abs(centres[-1])
    for j in range(len(raw)):
        terms += abs(raw[j]) * (abs(centres[j]) + np.sqrt(gram[j, j]))
    return terms


@kernel
def least_squares(
    groups: Indices,
    X: Floats,
    y: Floats,
    weights: Floats,
    edges: Indices,
    ones: int,
    limits: Limits,
    moments: Floats,
    coefs: Floats,
    measures: Floats,
) -> None:
    """Fit least squares, with one correction from the gradient in twice the precision.

    After its status, a fit has these measures: the mean loss before the correction, what that
    saved, the mean loss of predicting zero, and the size of a prediction's terms.
    """
    for group in groups:
        start, stop, raw = edges[group], edges[group + 1], coefs[group]
        tile, scratch, _, mass, centres, gram, transform, is_plain = _problem(
            X[start:stop], y[start:stop], weights[start:stop], ones, limits, moments[group]
        )
        if not is_plain:
            continue
        width, count = len(transform), whole_steps(stop - start)
        combination = _combination(_in_basis(transform, gram[width])[0], transform)
        sums, score = new_sums(width + 1, count), np.empty(width)
        _uncentre(combination, centres, np.bool_(True), raw)
        for j in range(width):
            combination[j] = -raw[j]
        _fill(X[start:stop], y[start:stop], ones, tile)
        add_precise_score(combination, tile, count, scratch, sums)
        pairs, squares = totals(sums, width, stop - start)
        for j in range(width):
            score[j] = (pairs[j, 0] + pairs[j, 1]) / mass
            score[j] -= centres[j] * score[0]
        step, excess = _in_basis(transform, score)
        _uncentre(_combination(step, transform), centres, np.bool_(False), step)
        for j in range(width):
            raw[j] += step[j]
        zero_loss = gram[-1, -1] + centres[-1] * (centres[-1] + 2 * gram[0, -1])
        found = float(SOLVED), squares / mass, excess, zero_loss, _term_size(raw, centres, gram)
        for k in range(len(found)):
            measures[group, k] = found[k]


@helper
def _mostly_under(tile: Floats, j: int, count: int, scratch: Floats, bound: float) -> bool:
    """Tell whether most of a column's values that are not zero are smaller than this."""
    balance = splat(0.0)
    for i in range(0, count, LANES):
        value = fabs(load(tile, j, i)) * (load(scratch, WEIGHT, i) > 0)
        balance += (value > 0) - 2 * (value > bound)
    return total(balance) > 0


@kernel
def quantile_fits(
    groups: Indices,
    X: Floats,
    y: Floats,
    weights: Floats,
    edges: Indices,
    ones: int,
    limits: Limits,
    quantile: float,
    moments: Floats,
    coefs: Floats,
    measures: Floats,
    flats: Floats,
) -> None:
    """Fit by the simplex method. A fit with other optima has a direction to them in `flats`.

    After its status, a fit has the measures that the certificate needs. Those are the mean loss,
    the mean complementarity gap, how far a dual may have to move to cancel the imbalance, the
    lowest and the highest dual, the mean loss of predicting zero, and the size of a prediction's
    terms.
    """
    for group in groups:
        start, stop = edges[group], edges[group + 1]
        tile, scratch, columns, mass, centres, gram, transform, is_plain = _problem(
            X[start:stop], y[start:stop], weights[start:stop], ones, limits, moments[group]
        )
        n, width, count = stop - start, len(transform), whole_steps(stop - start)
        usual = np.sqrt(gram[width, width]) / WILD
        if not is_plain or _mostly_under(tile, width, count, scratch, usual):
            continue

        table, used, coef = np.empty((n, width + 2)), 0, _in_basis(transform, gram[width])[0]
        apply_transform(transform, tile, count, columns, nothing_ahead(tile))
        for i in range(n):
            for j in range(width):
                table[used, j] = columns[j, i]
            table[used, width], table[used, width + 1] = tile[width, i], scratch[WEIGHT, i]
            used += scratch[WEIGHT, i] > 0
        duals = np.empty(used)
        status, flat = simplex(
            table[:used], quantile, np.zeros(width), coef, duals, 0.0, np.empty((0, 0))
        )
        if status >= UNBOUNDED:
            continue
        _uncentre(_combination(flat, transform), centres, np.bool_(False), flats[group])

        combination, used, least = _combination(coef, transform), 0, np.inf
        lowest = highest = 0.0
        apply_coef(combination, tile, count, scratch, np.int64(SPARE))
        for i in range(n):
            if scratch[WEIGHT, i] > 0:
                lowest, highest = min(lowest, duals[used]), max(highest, duals[used])
                scratch[FACTOR, i], used = scratch[WEIGHT, i] * duals[used], used + 1
                least = min(least, scratch[WEIGHT, i])
        loss = gap = zero_loss = splat(0.0)
        for i in range(0, count, LANES):
            residual, weight = load(scratch, SPARE, i), load(scratch, WEIGHT, i)
            loss += weight * pinball(residual, quantile)
            gap += weight * pinball(residual, quantile) - load(scratch, FACTOR, i) * residual
            zero_loss += weight * pinball(load(tile, width, i) + centres[width], quantile)
        imbalance = new_tile(np.int64(0), width)
        add_column_sums(tile, width, count, scratch, np.int64(FACTOR), imbalance)
        shift = np.sqrt(_in_basis(transform, imbalance[0])[1] / (mass * least))
        _uncentre(combination, centres, np.bool_(True), coefs[group])
        of_duals = total(loss) / mass, total(gap) / mass, shift, lowest, highest
        scales = total(zero_loss) / mass, _term_size(coefs[group], centres, gram)
        found = float(SOLVED), *of_duals, *scales
        for k in range(len(found)):
            measures[group, k] = found[k]
