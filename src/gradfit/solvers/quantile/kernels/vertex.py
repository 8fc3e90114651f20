"""The basis of the simplex method: the p rows that the fit passes through, and its edges.

The first basis is artificial. It pins each coefficient to its start, and allows no dual but zero.

Coefficients belong to the columns `transform @ x`, which are orthonormal so that an edge's length
means something. The rows stay as they are, with their zeros. So a vector of coefficients is
followed by its equal for x, from the place `offset`. With no transform, that place is zero.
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
    transform: Floats
    width: int  # This is the number of the table's columns.
    offset: int
    height: int  # This is the length of both parts of a vector.
    quantile: float
    least_weight: float
    basic: Indices  # An artificial row has −1.
    edges: Floats
    work: Floats


@helper
def add_to_dual(vertex: Vertex, row: int, change: float) -> None:
    """Update the negative gradient for this change in a row's dual."""
    values, sums = vertex.table[row], vertex.work[NEG_GRADIENT][vertex.offset :]
    factor = change * values[vertex.width + 1]
    for j in range(vertex.width):
        sums[j] += factor * values[j]


@helper
def complete(vertex: Vertex, k: int) -> None:
    """Set the part of a vector that multiplies the table's columns, from its first part."""
    transform, out = vertex.transform, vertex.work[k][vertex.offset : vertex.height]
    for j in range(transform.shape[1]):
        out[j] = 0.0
    for i in range(len(transform)):
        factor = vertex.work[k, i]
        for j in range(transform.shape[1]):
            out[j] += factor * transform[i, j]


@helper
def project(vertex: Vertex, vector: Floats, first: int, k: int) -> None:
    """Set row k of the workspace to the vector's product with each edge from its `first` place."""
    apply_coef(vector, vertex.edges[first:], whole_steps(len(vertex.basic)), vertex.work, k)


@helper
def project_row(vertex: Vertex, row: int) -> None:
    """Set `PRODUCT` to how far a row's fitted value moves along each edge."""
    project(vertex, vertex.table[row][: vertex.width], vertex.offset, np.int64(PRODUCT))


@helper
def project_gradient(vertex: Vertex) -> None:
    """Set `ALONG`. The gradient's two parts are added first, since they may nearly cancel."""
    transform, work, sums = (
        vertex.transform,
        vertex.work,
        vertex.work[NEG_GRADIENT][vertex.offset : vertex.height],
    )
    for i in range(len(transform)):
        change = 0.0
        for j in range(transform.shape[1]):
            change += transform[i, j] * sums[j]
        work[NEG_GRADIENT, i] += change
    for j in range(transform.shape[1]):
        sums[j] = 0.0
    project(vertex, work[NEG_GRADIENT][: len(vertex.basic)], np.int64(0), np.int64(ALONG))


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
    project(vertex, work[TILT][:width], np.int64(0), np.int64(PRODUCT))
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
    edges, work, zero = vertex.edges, vertex.work, splat(0.0)
    rank, height = len(vertex.basic), vertex.height
    vertex.basic[leaving], work[BASIC_WEIGHT, leaving] = row, vertex.table[row, vertex.width + 1]
    project_row(vertex, row)
    work[PRODUCT, leaving] = -1.0
    for j in range(height):
        edges[j, leaving] = 0.0
        work[EDGE, j] *= -1 / pivot
    for k in range(0, rank, STEP):
        products, along = load_along(work, PRODUCT, k), (zero, zero, zero, zero)
        s0 = s1 = s2 = s3 = zero
        for j in range(height):
            a, b, c, d = values = fma_four(splat(work[EDGE, j]), products, load_along(edges, j, k))
            store_along(edges, j, k, values)
            along = fma_four(splat(work[NEG_GRADIENT, j]), values, along)
            if j < rank:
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
    table, basic, work, width = vertex.table, vertex.basic, vertex.work, vertex.width
    current = vertex.work[EDGE][vertex.offset : vertex.height]
    for _ in range(2):
        for k in range(len(coef)):
            work[EDGE, k] = coef[k]
        complete(vertex, np.int64(EDGE))
        for k in range(len(coef)):
            row, fitted = max(basic[k], 0), 0.0
            for j in range(width):
                fitted += table[row, j] * current[j]
            work[PRODUCT, k] = table[row, width] - fitted if basic[k] >= 0 else 0.0
        add_edges(vertex, np.int64(PRODUCT), coef)


@helper
def balance(vertex: Vertex, duals: Floats) -> bool:
    """Give the basic rows the duals that balance the others. Tell whether those are in bounds."""
    table, quantile, basic, outside = vertex.table, vertex.quantile, vertex.basic, 0.0
    for is_last in range(2):
        project_gradient(vertex)
        for k in range(len(basic)):
            row = basic[k]
            if row >= 0:
                change = -vertex.work[ALONG, k] / table[row, vertex.width + 1]
                add_to_dual(vertex, row, change)
                dual = duals[row] + change
                duals[row] = min(max(dual, quantile - 1), quantile) if is_last else dual
                outside += abs(duals[row] - dual)
    return outside < MARGIN
