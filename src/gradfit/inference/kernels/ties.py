"""The loops behind the errors of a target with ties."""

import math

import numpy as np

from gradfit.rows.kernels.source import hashed_noise
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import kernel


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
