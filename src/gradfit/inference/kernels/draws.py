"""The optima of one small quantile regression under many linear terms."""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.solvers.quantile.kernels.long_step import SIDE
from gradfit.solvers.quantile.kernels.simplex import UNBOUNDED, add_to_linear, begin, descend
from gradfit.solvers.quantile.kernels.vertex import RAY, settle

# A draw with no optimum has its score shrunk by this factor, up to so many times. Only the part
# along the way out is shrunk, so that a rare level does not hold back the other terms.
SHRINK, MAX_SHRINKS = 0.85, 100


@helper
def _copy(source: Floats, target: Floats, height: int) -> None:
    for j in range(height):
        for i in range(source.shape[1]):
            target[j, i] = source[j, i]


@kernel
def optima(
    table: Floats, transform: Floats, quantile: float, linear: Floats, scores: Floats, coefs: Floats
) -> bool:
    """Minimise the loss of a `Subset` less (`linear` + score) @ coef, for each of the `scores`.

    The coefficients are those of the columns `transform @ x`, or of x if the transform is empty.
    Each starts from the optimum for no score, and so does not depend on the others. `coefs` starts
    at zero and gets the answers. A score that has none is shrunk in place, and the result tells
    whether that was enough.
    """
    width, change = len(linear), np.zeros(len(linear))
    start = begin(table, quantile, linear, change, transform)
    method = begin(table, quantile, linear, change, transform)
    vertex = method.vertex
    descend(start, 0.0)
    ray = vertex.work[RAY]
    for draw in range(len(scores)):
        _copy(start.state, method.state, np.int64(SIDE + 1))
        _copy(start.vertex.edges, vertex.edges, vertex.height)
        _copy(start.vertex.work, vertex.work, len(vertex.work))
        for j in range(width):
            vertex.basic[j], change[j] = start.vertex.basic[j], scores[draw, j]
        for shrinks in range(MAX_SHRINKS + 1):
            if shrinks == MAX_SHRINKS:
                return False
            add_to_linear(vertex, change)
            if descend(method, 0.0) < UNBOUNDED:
                break
            along, squares = 0.0, 1e-300
            for j in range(width):
                along, squares = along + ray[j] * scores[draw, j], squares + ray[j] * ray[j]
            for j in range(width):
                change[j] = (SHRINK - 1) * along / squares * ray[j]
                scores[draw, j] += change[j]
        settle(vertex, coefs[draw])
    return True
