"""Loops over the rows of a band, which are given as the table of a `Subset`."""

import numpy as np

from gradfit.losses.formulas import bandwidth_at, pinball_slope, uniform_slope
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# These are the columns of the table, counted from the end of the design.
Y, WEIGHT, NOISE, POSITION, RESIDUAL, BANDWIDTH, UNCERTAINTY = range(7)
# A row has crossed if it is on the wrong side by more than this share of the jitter.
SLACK = 0.01


@helper
def _fitted(table: Floats, i: int, coef: Floats) -> float:
    value = 0.0
    for j in range(len(coef)):
        value += table[i, j] * coef[j]
    return value


@kernel(allocates=False)
def smooth(
    table: Floats, quantile: float, linear: Floats, scaled: Floats, densities: Floats
) -> tuple[int, float, float]:
    """Take the rows' smoothed slopes out of `linear`, and scale each by the root of its curvature.

    Return the number of rows that are within their bandwidth, the sum of their densities, and the
    weight of all the rows. The others have no curvature, but get a little that fades with distance.
    That keeps the step finite for a rare level with no row closer.
    """
    width, inside, density, mass = len(linear), 0, 0.0, 0.0
    for i in range(len(table)):
        weight, residual = table[i, width + WEIGHT], table[i, width + RESIDUAL]
        bandwidth = table[i, width + BANDWIDTH]
        factor = weight * uniform_slope(residual, quantile, bandwidth)
        root = np.sqrt(0.5 * weight * bandwidth) / max(abs(residual), bandwidth)
        for j in range(width):
            linear[j] -= factor * table[i, j]
            scaled[i, j] = root * table[i, j]
        is_inside = abs(residual) < bandwidth
        densities[i] = 0.5 / bandwidth if is_inside else 0.0
        inside, density, mass = inside + is_inside, density + densities[i], mass + weight
    return inside, density, mass


@kernel
def narrow(
    table: Floats,
    step: Floats,
    widths: tuple[float, float, float, float, float],
    quantile: float,
    neg_gradient: Floats,
    duals: Floats,
) -> tuple[Floats, Indices]:
    """Return the rows in a narrower band around the fit after `step`, and their places.

    The others get the slope on their side as their dual, and are added to `neg_gradient`. A row
    whose uncertainty is infinite is always kept.
    """
    constant, linear, quadratic, cap, guard = widths
    width, places, count = len(step), np.empty(len(table), np.int64), 0
    for i in range(len(table)):
        residual = table[i, width + RESIDUAL] - _fitted(table, i, step)
        u = table[i, width + UNCERTAINTY]
        kept_within = max(bandwidth_at(u, constant, linear, quadratic, cap), guard * u * u)
        if u == np.inf or abs(residual) < kept_within:
            places[count], duals[i], count = i, residual, count + 1
            continue
        duals[i] = pinball_slope(residual, quantile)
        factor = table[i, width + WEIGHT] * duals[i]
        for j in range(width):
            neg_gradient[j] += factor * table[i, j]
    kept = np.empty((count, table.shape[1]))
    for k in range(count):
        i = places[k]
        for j in range(table.shape[1]):
            kept[k, j] = table[i, j]
        u, residual = table[i, width + UNCERTAINTY], duals[i]
        kept[k, width + RESIDUAL] = residual
        bandwidth = bandwidth_at(u, constant, linear, quadratic, cap)
        kept[k, width + BANDWIDTH] = max(abs(residual), constant) if u == np.inf else bandwidth
    return kept, places[:count]


@kernel
def mark_crossed(
    table: Floats, coef: Floats, jitter: float, quantile: float, places: Indices, duals: Floats
) -> int:
    """Count the rows, but for those at `places`, whose duals are on the wrong side of `coef`.

    Their uncertainty becomes infinite, so that the next band keeps them.
    """
    width, given, count = len(coef), 0, 0
    for i in range(len(table)):
        if given < len(places) and places[given] == i:
            given += 1
            continue
        residual = table[i, width + RESIDUAL] - jitter * table[i, width + NOISE]
        residual -= _fitted(table, i, coef)
        if not residual * (pinball_slope(residual, quantile) - duals[i]) <= SLACK * jitter:
            table[i, width + UNCERTAINTY] = np.inf
            count += 1
    return count
