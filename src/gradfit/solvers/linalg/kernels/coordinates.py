"""A penalised quadratic with a sparse curvature, by coordinate descent.

The sweeps are those of Friedman, Hastie and Tibshirani (2010). Every few of them, Anderson's
extrapolation (Bertrand and Massias 2021) gives a direction, and an exact search the way along it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# This many sweeps come between extrapolations. More find more slow directions, but use them later.
MEMORY = 5
# A direction is given at least this share of the curvature on the diagonal.
FLAT = 1e-14
# This many bisections are enough to find a kink along a direction that is flat.
BISECTIONS = 80


class Curvature(NamedTuple):
    """The matrix M'M − uu' for a CSC matrix M, or M − uu' if `is_gram`.

    The image of a step is M times the step, followed by u'step.
    """

    starts: Indices
    places: NDArray[np.uint32]
    values: Floats
    is_gram: bool
    centring: Floats  # This is u, which eliminates the intercept.
    diagonal: Floats  # It is zero for a coefficient that stays where it is.


class Objective(NamedTuple):
    """The negative gradient where the descent began, and the penalty."""

    neg_gradient: Floats
    absolute: Floats
    squared: Floats
    positive: Flags


@helper
def _add(matrix: Curvature, j: int, step: float, image: Floats) -> None:
    """Add a step in coefficient j to the image."""
    places, values = matrix.places, matrix.values
    for k in range(np.uint64(matrix.starts[j]), np.uint64(matrix.starts[j + 1])):
        image[places[k]] += step * values[k]
    image[-1] += step * matrix.centring[j]


@helper
def _product(matrix: Curvature, j: int, image: Floats) -> float:
    """Return entry j of the curvature times the step that has this image."""
    if matrix.is_gram:
        return image[j] - matrix.centring[j] * image[-1]
    places, values = matrix.places, matrix.values
    k, stop, one = np.uint64(matrix.starts[j]), np.uint64(matrix.starts[j + 1]), np.uint64(1)
    even = odd = 0.0
    while k + one < stop:
        even += values[k] * image[places[k]]
        odd += values[k + one] * image[places[k + one]]
        k += one + one
    if k < stop:
        even += values[k] * image[places[k]]
    return even + odd - matrix.centring[j] * image[-1]


@helper
def _sweep(matrix: Curvature, objective: Objective, coef: Floats, image: Floats) -> float:
    """Minimise over each coefficient in turn. Return the sum of curvature × step²."""
    moved = 0.0
    for j in range(len(coef)):
        if not matrix.diagonal[j] > 0:
            continue
        whole = matrix.diagonal[j] + objective.squared[j]
        net = (
            objective.neg_gradient[j] - _product(matrix, j, image) - objective.squared[j] * coef[j]
        )
        new = max(coef[j] + (net - objective.absolute[j]) / whole, 0.0)
        if not objective.positive[j]:
            new += min(coef[j] + (net + objective.absolute[j]) / whole, 0.0)
        step = new - coef[j]
        if step != 0:
            _add(matrix, j, step, image)
            coef[j], moved = new, moved + step * step * whole
    return moved


@helper(allocates=True)
def _extrapolate(steps: Floats, diagonal: Floats, direction: Floats) -> None:
    """Point `direction` towards the mix of the last iterates whose steps most nearly cancel."""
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
def _search(
    matrix: Curvature, objective: Objective, direction: Floats, coef: Floats, image: Floats
) -> None:
    """Move to the least point on a line. Coefficients that rest at zero stay there."""
    change, slope, curvature, plain = np.zeros(len(image)), 0.0, 0.0, 0.0
    for j in range(len(coef)):
        if coef[j] == 0 or not matrix.diagonal[j] > 0:
            direction[j] = 0.0
        step = direction[j]
        if step != 0:
            _add(matrix, j, step, change)
            held = objective.absolute[j] * np.sign(coef[j]) + objective.squared[j] * coef[j]
            slope += step * (objective.neg_gradient[j] - held)
            curvature += step * step * objective.squared[j]
            plain += step * step * matrix.diagonal[j]
    left = direction if matrix.is_gram else change
    for i in range(len(image) - 1):
        slope, curvature = slope - left[i] * image[i], curvature + left[i] * change[i]
    slope, curvature = (
        slope + change[-1] * image[-1],
        max(curvature - change[-1] ** 2, FLAT * plain),
    )
    sign, slope = np.sign(slope), abs(slope)
    low, high = 0.0, slope / curvature
    if not 0 < high < np.inf:
        return
    kinks, rises, count = np.empty(len(coef)), np.empty(len(coef)), 0
    for j in range(len(coef)):
        step = sign * direction[j]
        if step * coef[j] < 0 and abs(coef[j]) < high * abs(step):
            kinks[count] = abs(coef[j] / step)
            rises[count] = (
                np.inf if objective.positive[j] else 2 * objective.absolute[j] * abs(step)
            )
            count += 1
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        rest = slope - middle * curvature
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
    objective: Objective,
    limits: tuple[int, float, float],
    direction: Floats,
    coef: Floats,
    image: Floats,
) -> tuple[int, float]:
    """Alternate a search along `direction` with some sweeps, updating the arrays in place.

    `limits` has the most rounds, and the length of a sweep that ends them: in absolute terms, and
    as a share of the first. Return the rounds finished before such a sweep, and that length.
    """
    rounds, enough, share = limits
    steps = np.empty((MEMORY, len(coef)))
    for done in range(rounds):
        _search(matrix, objective, direction, coef, image)
        for k in range(MEMORY):
            for j in range(len(coef)):
                steps[k, j] = -coef[j]
            moved = np.sqrt(_sweep(matrix, objective, coef, image))
            enough, share = max(enough, share * moved), 0.0
            if not moved > enough:
                return done, enough
            for j in range(len(coef)):
                steps[k, j] += coef[j]
        _extrapolate(steps, matrix.diagonal, direction)
    return rounds, enough


@kernel
def summarise(matrix: Curvature, first: Floats) -> None:
    """Fill in each column's squares as `diagonal`, and its product with `first` as `centring`."""
    places, values = matrix.places, matrix.values
    for j in range(len(matrix.centring)):
        squares = product = 0.0
        for k in range(np.uint64(matrix.starts[j]), np.uint64(matrix.starts[j + 1])):
            squares += values[k] * values[k]
            product += values[k] * first[places[k]]
        matrix.diagonal[j], matrix.centring[j] = squares, product
