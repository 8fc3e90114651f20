"""The optima of one small quantile regression under many linear terms."""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.solvers.quantile.kernels.long_step import SIDE
from gradfit.solvers.quantile.kernels.simplex import UNBOUNDED, add_to_linear, begin, descend
from gradfit.solvers.quantile.kernels.vertex import settle

# A draw with no optimum has its score shrunk by this factor, up to so many times.
SHRINK, MAX_SHRINKS = 0.75, 20


@helper
def _copy(source: Floats, target: Floats, height: int) -> None:
    for j in range(height):
        for i in range(source.shape[1]):
            target[j, i] = source[j, i]


@kernel
def optima(table: Floats, quantile: float, linear: Floats, scores: Floats, coefs: Floats) -> bool:
    """Minimise the loss of a `Subset` less (`linear` + score) @ coef, for each of the `scores`.

    Each starts from the optimum for no score, and so does not depend on the others. `coefs` starts
    at zero and gets the answers. Return False if some score has none.
    """
    width, score = len(linear), np.zeros(len(linear))
    start, method = begin(table, quantile, linear, score), begin(table, quantile, linear, score)
    vertex = method.vertex
    descend(start, 0.0)
    for draw in range(len(scores)):
        for shrinks in range(MAX_SHRINKS + 1):
            if shrinks == MAX_SHRINKS:
                return False
            _copy(start.state, method.state, np.int64(SIDE + 1))
            _copy(start.vertex.edges, vertex.edges, width)
            _copy(start.vertex.work, vertex.work, len(vertex.work))
            for j in range(width):
                vertex.basic[j] = start.vertex.basic[j]
                score[j] = SHRINK * score[j] if shrinks else scores[draw, j]
            add_to_linear(vertex, score)
            if descend(method, 0.0) < UNBOUNDED:
                break
        settle(vertex, coefs[draw])
    return True
