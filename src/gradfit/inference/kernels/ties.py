"""The loops behind the errors of a target with ties."""

import math

import numpy as np

from gradfit.rows.kernels.source import hashed_noise
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import kernel
from gradfit.runtime.compiled.tiles import new_tile
from gradfit.solvers.quantile.kernels.columns import (
    Columns,
    add_sums,
    columns_of,
    gram,
    set_predictions,
)


@kernel(allocates=False)
def draw_rows(
    values: Floats,
    weights: Floats,
    first: int,
    zero: float,
    scale: float,
    picks: Indices,
    chances: Floats,
) -> tuple[int, int]:
    """Pick rows beside a fit, with the chance `scale` × weight × leverage over the residual's size.

    `values` has the residuals, and then forms whose squares add up to the leverage. A row's luck
    goes with its position, so every storage draws the same rows. Each picked row's chance is left
    at its own place. Return the number that were picked, and the number within `zero` of the fit.
    """
    count, found, tied = values.shape[1], 0, 0
    for i in range(count):
        chances[i] = 1e-300
    for j in range(1, len(values)):
        for i in range(count):
            chances[i] += values[j, i] * values[j, i]
    low = np.uint32(first)
    for i in range(count):
        size, weight = abs(values[0, i]), weights[i] if len(weights) else 1.0
        tied += (size <= zero) & (weight > 0)
        chance = scale * weight * chances[i] / size
        chances[i] = chance if (size > zero) & (abs(hashed_noise(low)) < chance) else 0.0
        low = np.uint32(low + np.uint32(1))
    for i in range(count):
        picks[found] = i
        found += chances[i] > 0
    return found, tied


@kernel
def packed(table: Floats, width: int) -> Columns:
    """Copy the columns of a `Subset` to a form that skips their zeros."""
    ones = np.empty(len(table))
    for i in range(len(table)):
        ones[i] = 1.0
    return columns_of(table, width, ones)


@kernel
def tied_sums(
    columns: Columns, weights: Floats, quantile: float, log_odds: Floats, score: Floats
) -> Floats:
    """Add the rows' scores τ − σ(x·`log_odds`) to `score`, and return the sum of σ(1 − σ) xx'."""
    n, state = len(weights), new_tile(np.int64(2), len(weights))
    set_predictions(columns, n, log_odds, state, np.int64(0))
    for i in range(n):
        state[0, i] = math.exp(-state[0, i])
    for i in range(n):
        below = 1 / (1 + state[0, i])
        state[0, i] = weights[i] * (quantile - below)
        state[1, i] = math.sqrt(weights[i] * below * (1 - below))
    add_sums(columns, n, state, np.int64(0), score)
    return gram(columns, len(score), state, np.int64(1), np.int64(0), n)


@kernel(allocates=False)
def steps_to_next(values: Floats, counts: Indices, places: Indices, steps: Floats) -> None:
    """Find the distance from each of `places` to the nearest value that is half as common."""
    for k in range(len(places)):
        at, steps[k] = places[k], math.inf
        for way in range(-1, 2, 2):
            other = at + way
            while 0 <= other < len(values) and 2 * counts[other] < counts[at]:
                other += way
            if 0 <= other < len(values):
                steps[k] = min(steps[k], abs(values[other] - values[at]))


@kernel(allocates=False)
def spread_evenly(points: Floats, units: Floats, even: Floats, along: Floats) -> None:
    """Move the columns of `points` along each unit in turn, to the `even` value of their rank."""
    width, count = points.shape
    for unit in units:
        for i in range(count):
            along[0, i] = 0.0
        for j in range(width):
            for i in range(count):
                along[0, i] += unit[j] * points[j, i]
        for i in range(count):
            rank = 0
            for other in range(count):
                rank += along[0, other] < along[0, i]
            along[1, i] = even[rank] - along[0, i]
        for j in range(width):
            for i in range(count):
                points[j, i] += unit[j] * along[1, i]
