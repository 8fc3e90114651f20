"""A penalised quadratic with a sparse curvature, by coordinate descent.

The sweeps are those of Friedman, Hastie and Tibshirani (2010). Every few of them, Anderson's
extrapolation (Bertrand and Massias 2021) gives a direction, and an exact search the way along it.
"""

from typing import Any, NamedTuple

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# Sweeps between extrapolations. More see more of the slow directions, and wait longer to use them.
MEMORY = 5
# Beside the diagonal's, the least curvature that a direction is given.
FLAT = 1e-14
# Enough to find a kink along a direction that is flat.
BISECTIONS = 80


class Curvature(NamedTuple):
    """M'M − uu' for a CSC matrix M, or M − uu' if `is_gram`. The image of a step is M times it."""

    starts: Indices
    places: Any
    values: Floats
    is_gram: bool
    lean: Floats  # u
    diagonal: Floats  # Zero for a coefficient that stays where it is.


class Goal(NamedTuple):
    """The pull where the descent began, and the penalty."""

    pull: Floats
    absolute: Floats
    squared: Floats
    positive: Flags


@helper
def _add(matrix: Curvature, j: int, step: float, image: Floats) -> None:
    """The place after the image holds u'step."""
    places, values = matrix.places, matrix.values
    for k in range(np.uint64(matrix.starts[j]), np.uint64(matrix.starts[j + 1])):
        image[places[k]] += step * values[k]
    image[-1] += step * matrix.lean[j]


@helper
def _bend(matrix: Curvature, j: int, image: Floats) -> float:
    """The pull that the step with this image takes from coefficient j."""
    if matrix.is_gram:
        return image[j] - matrix.lean[j] * image[-1]
    places, values = matrix.places, matrix.values
    k, stop, one = np.uint64(matrix.starts[j]), np.uint64(matrix.starts[j + 1]), np.uint64(1)
    even = odd = 0.0
    while k + one < stop:
        even += values[k] * image[places[k]]
        odd += values[k + one] * image[places[k + one]]
        k += one + one
    if k < stop:
        even += values[k] * image[places[k]]
    return even + odd - matrix.lean[j] * image[-1]


@helper
def _sweep(matrix: Curvature, goal: Goal, coef: Floats, image: Floats) -> float:
    """Returns the sum of the squared steps, each times its curvature."""
    moved = 0.0
    for j in range(len(coef)):
        if not matrix.diagonal[j] > 0:
            continue
        whole = matrix.diagonal[j] + goal.squared[j]
        net = goal.pull[j] - _bend(matrix, j, image) - goal.squared[j] * coef[j]
        new = max(coef[j] + (net - goal.absolute[j]) / whole, 0.0)
        if not goal.positive[j]:
            new += min(coef[j] + (net + goal.absolute[j]) / whole, 0.0)
        step = new - coef[j]
        if step != 0:
            _add(matrix, j, step, image)
            coef[j], moved = new, moved + step * step * whole
    return moved


@helper(allocates=True)
def _extrapolate(steps: Floats, diagonal: Floats, direction: Floats) -> None:
    """Towards the mix of the last iterates whose steps most nearly cancel."""
    products, mix = np.zeros((MEMORY, MEMORY)), np.ones(MEMORY)
    for a in range(MEMORY):
        for b in range(a + 1):
            product = 0.0
            for j in range(len(diagonal)):
                product += steps[a, j] * steps[b, j] * diagonal[j]
            products[a, b] = products[b, a] = product
        products[a, a] *= 1 + 100 * FLAT
    for a in range(MEMORY):
        for b in range(MEMORY):
            factor = products[b, a] / products[a, a] if a != b else 0.0
            mix[b] -= factor * mix[a]
            for c in range(MEMORY):
                products[b, c] -= factor * products[a, c]
    share = 0.0
    for j in range(len(direction)):
        direction[j] = 0.0
    for a in range(1, MEMORY):  # Neither its length nor its sign matters to the search.
        share += mix[a - 1] / products[a - 1, a - 1] * products[0, 0]
        for j in range(len(direction)):
            direction[j] += share * steps[a, j]


@helper(allocates=True)
def _search(matrix: Curvature, goal: Goal, direction: Floats, coef: Floats, image: Floats) -> None:
    """Move to the least point on a line. Coefficients that rest at zero stay there."""
    change, slope, bend, plain = np.zeros(len(image)), 0.0, 0.0, 0.0
    for j in range(len(coef)):
        if coef[j] == 0 or not matrix.diagonal[j] > 0:
            direction[j] = 0.0
        step = direction[j]
        if step != 0:
            _add(matrix, j, step, change)
            held = goal.absolute[j] * np.sign(coef[j]) + goal.squared[j] * coef[j]
            slope += step * (goal.pull[j] - held)
            bend += step * step * goal.squared[j]
            plain += step * step * matrix.diagonal[j]
    left = direction if matrix.is_gram else change
    for i in range(len(image) - 1):
        slope, bend = slope - left[i] * image[i], bend + left[i] * change[i]
    slope, bend = slope + change[-1] * image[-1], max(bend - change[-1] ** 2, FLAT * plain)
    sign, slope = np.sign(slope), abs(slope)
    low, high = 0.0, slope / bend
    if not 0 < high < np.inf:
        return
    kinks, rises, count = np.empty(len(coef)), np.empty(len(coef)), 0
    for j in range(len(coef)):
        step = sign * direction[j]
        if step * coef[j] < 0 and abs(coef[j]) < high * abs(step):
            kinks[count] = abs(coef[j] / step)
            rises[count] = np.inf if goal.positive[j] else 2 * goal.absolute[j] * abs(step)
            count += 1
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        rest = slope - middle * bend
        for k in range(count):
            rest -= rises[k] if kinks[k] < middle else 0.0
        low, high = (middle, high) if rest > 0 else (low, middle)
    for j in range(len(coef)):
        coef[j] += sign * low * direction[j]
    for i in range(len(image)):
        image[i] += sign * low * change[i]


@kernel
def descend(
    matrix: Curvature,
    goal: Goal,
    limits: tuple[int, float, float],
    direction: Floats,
    coef: Floats,
    image: Floats,
) -> tuple[int, float]:
    """Rounds of a search along `direction` and some sweeps. The arrays are updated in place.

    The limits are the most rounds, and a sweep that is short enough: outright, and as a share of
    the first. Returns the rounds that were finished before such a sweep, and the outright limit.
    """
    rounds, enough, share = limits
    steps = np.empty((MEMORY, len(coef)))
    for done in range(rounds):
        _search(matrix, goal, direction, coef, image)
        for k in range(MEMORY):
            for j in range(len(coef)):
                steps[k, j] = -coef[j]
            moved = np.sqrt(_sweep(matrix, goal, coef, image))
            enough, share = max(enough, share * moved), 0.0
            if not moved > enough:
                return done, enough
            for j in range(len(coef)):
                steps[k, j] += coef[j]
        _extrapolate(steps, matrix.diagonal, direction)
    return rounds, enough


@kernel
def summarise(matrix: Curvature, first: Floats) -> None:
    """Fill in each column's squares as `diagonal`, and its product with `first` as `lean`."""
    places, values = matrix.places, matrix.values
    for j in range(len(matrix.lean)):
        squares = product = 0.0
        for k in range(np.uint64(matrix.starts[j]), np.uint64(matrix.starts[j + 1])):
            squares += values[k] * values[k]
            product += values[k] * first[places[k]]
        matrix.diagonal[j], matrix.lean[j] = squares, product
