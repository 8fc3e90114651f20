"""The basis of the simplex method: the p rows that the fit passes through, and its edges.

The first basis is artificial. It pins each coefficient to its start, and allows no dual but zero.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.simd import fma_four, load_along, splat, store_along
from gradfit.runtime.compiled.tiles import STEP, apply_coef, whole_steps

# The workspace has these vectors of coefficients. The negative gradient leaves out the basic rows,
# and `PENDING` is the step that the rows outside the working set have yet to take.
NEG_GRADIENT, EDGE, PENDING, TILT, RAY = range(5)
# It has these values for each edge. `ALONG` is the negative gradient's component, `SQUARE` is the
# squared length, and an edge is `CLOSED` if no row stops it.
ALONG, SQUARE, BASIC_WEIGHT, CLOSED, PRODUCT = range(5, 10)

# A dual this close to its bound is on it, and a pivot this small beside its edge is rounding error.
MARGIN = 1e-9


class Vertex(NamedTuple):
    """Along edge k, which is `edges[:, k]`, only basic row k's fitted value moves, by one."""

    table: Floats
    quantile: float
    least_weight: float
    basic: Indices  # An artificial row has −1.
    edges: Floats
    work: Floats


@helper
def add_to_dual(vertex: Vertex, row: int, change: float) -> None:
    """Update the negative gradient for this change in a row's dual."""
    table, work, width = vertex.table, vertex.work, len(vertex.basic)
    factor = change * table[row, width + 1]
    for j in range(width):
        work[NEG_GRADIENT, j] += factor * table[row, j]


@helper
def project(vertex: Vertex, vector: Floats, k: int) -> None:
    """Set row k of the workspace to the product of each edge with the vector."""
    width = len(vertex.basic)
    apply_coef(vector[:width], vertex.edges, whole_steps(width), vertex.work, k)


@helper
def descent(vertex: Vertex, k: int, sign: float) -> tuple[float, float]:
    """Return how fast the loss falls along edge k or against it, and what rate counts as zero."""
    work, slope = vertex.work, 1 - vertex.quantile if sign > 0 else vertex.quantile
    weight = work[BASIC_WEIGHT, k]
    rate = sign * work[ALONG, k] - weight * slope
    return rate, MARGIN * max(weight, vertex.least_weight) * slope


@helper
def price(vertex: Vertex, way: float) -> tuple[int, float]:
    """Return the steepest edge downhill and its sign, or else a flat one, or else −1.

    A flat edge must lead along `way * TILT`, so there is none if `way` is zero.
    """
    work, width, leaving, sign, steepest = vertex.work, len(vertex.basic), -1, 0.0, 0.0
    for k in range(width):
        own = 1.0 if work[ALONG, k] > 0 else -1.0
        rate, margin = descent(vertex, k, own)
        if (rate > margin) & (rate * rate > steepest * work[SQUARE, k]) & (work[CLOSED, k] == 0):
            leaving, sign, steepest = k, own, rate * rate / work[SQUARE, k]
    if leaving >= 0 or not way:
        return leaving, sign
    project(vertex, work[TILT], np.int64(PRODUCT))
    steepest = MARGIN
    for k in range(width):
        rise = way * work[PRODUCT, k] / np.sqrt(work[SQUARE, k])
        own = 1.0 if rise > 0 else -1.0
        rate, margin = descent(vertex, k, own)
        if rate >= -margin and own * rise > steepest and not work[CLOSED, k]:
            leaving, sign, steepest = k, own, own * rise
    return leaving, sign


@helper
def exchange(vertex: Vertex, leaving: int, row: int, pivot: float) -> None:
    """Put a row in the basis, whose fitted value moves by `pivot` along `EDGE`."""
    table, _, _, basic, edges, work = vertex
    width, zero = len(basic), splat(0.0)
    basic[leaving], work[BASIC_WEIGHT, leaving] = row, table[row, width + 1]
    project(vertex, table[row], np.int64(PRODUCT))
    work[PRODUCT, leaving] = -1.0
    for j in range(width):
        edges[j, leaving] = 0.0
        work[EDGE, j] *= -1 / pivot
    for k in range(0, width, STEP):
        products, along = load_along(work, PRODUCT, k), (zero, zero, zero, zero)
        s0 = s1 = s2 = s3 = zero
        for j in range(width):
            a, b, c, d = values = fma_four(splat(work[EDGE, j]), products, load_along(edges, j, k))
            store_along(edges, j, k, values)
            along = fma_four(splat(work[NEG_GRADIENT, j]), values, along)
            s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + d * d
        store_along(work, ALONG, k, along)
        store_along(work, SQUARE, k, (s0, s1, s2, s3))


@helper
def add_edges(vertex: Vertex, k: int, coef: Floats) -> None:
    """Add each edge to the coefficients, times its entry in row k of the workspace."""
    edges, work = vertex.edges, vertex.work
    for j in range(len(coef)):
        change = 0.0
        for edge in range(len(coef)):
            change += edges[j, edge] * work[k, edge]
        coef[j] += change


@helper
def settle(vertex: Vertex, coef: Floats) -> None:
    """Make the fit pass through every basic row. The second round sheds the edges' rounding."""
    table, basic, work, width = vertex.table, vertex.basic, vertex.work, len(coef)
    for _ in range(2):
        for k in range(width):
            row, fitted = max(basic[k], 0), 0.0
            for j in range(width):
                fitted += table[row, j] * coef[j]
            work[PRODUCT, k] = table[row, width] - fitted if basic[k] >= 0 else 0.0
        add_edges(vertex, np.int64(PRODUCT), coef)


@helper
def balance(vertex: Vertex, duals: Floats) -> bool:
    """Give the basic rows the duals that balance the others. Tell whether those are in bounds."""
    table, quantile, _, basic, _, work = vertex
    width, outside = len(basic), 0.0
    for is_last in range(2):
        for k in range(width):
            row = basic[k]
            if row >= 0:
                change = -work[ALONG, k] / table[row, width + 1]
                add_to_dual(vertex, row, change)
                dual = duals[row] + change
                duals[row] = min(max(dual, quantile - 1), quantile) if is_last else dual
                outside += abs(duals[row] - dual)
        project(vertex, work[NEG_GRADIENT], np.int64(ALONG))
    return outside < MARGIN
