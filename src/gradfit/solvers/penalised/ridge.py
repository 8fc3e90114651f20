"""Least squares under a squared penalty alone, where one decomposition serves every strength."""

from collections.abc import Sequence

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.threads import map_tasks
from gradfit.solvers.exact.lockstep import threads_for
from gradfit.solvers.penalised.problem import FEW_COLUMNS, GRAM_COLUMNS, Problem

# Strengths from which one eigendecomposition is quicker than a solve for each.
MANY_STRENGTHS = 8
# Eigenvalues are only good to rounding beside the largest, so the penalised ones must span less.
WIDEST_RANGE = 1e9
# Values of X that are copied at a time.
BLOCK_VALUES = 1_000_000


def planes_from_gram(problem: Problem, gram: Floats, alphas: Sequence[float]) -> Floats | None:
    """From the mean products of all the columns and y, or None if this is not the way."""
    free, held = _columns(problem)
    if len(held) <= FEW_COLUMNS or len(alphas) < MANY_STRENGTHS or not _is_ridge(problem, alphas):
        return None
    rest, sizes = np.append(held, -1), problem.sizes[free, None]
    cross = gram[np.ix_(free, rest)] / sizes
    taken = np.linalg.lstsq(gram[np.ix_(free, free)] / sizes / sizes.T, cross)[0]
    left, scales = gram[np.ix_(rest, rest)] - cross.T @ taken, _scales(problem, held)
    slopes = _solved(left[:-1, :-1] * np.outer(scales, scales), left[:-1, -1] * scales, alphas)
    if slopes is None:
        return None
    planes = np.zeros((len(alphas), problem.rows.width))
    planes[:, held] = slopes * scales
    planes[:, free] = (taken[:, -1] - planes[:, held] @ taken[:, :-1].T) / sizes.T
    return planes


def planes_from_rows(problem: Problem, alphas: Sequence[float]) -> Floats | None:
    """From the rows' products with one another, if there are fewer rows than columns."""
    rows, (free, held) = problem.rows, _columns(problem)
    if rows.is_sparse or rows.n > min(len(held), GRAM_COLUMNS) or not _is_ridge(problem, alphas):
        return None
    own, y, weights = problem.dense_columns(free)
    roots = np.sqrt(weights / rows.total_weight)
    own, y = own * roots[:, None] / problem.sizes[free], y * roots
    inverse = np.linalg.pinv(own)
    blocks = np.array_split(held, -(-len(held) // max(BLOCK_VALUES // len(y), len(y) // 2)))

    def parts(block: Indices) -> tuple[Floats, Floats]:
        """Of the scaled columns: what the free ones take up, and what is left."""
        X = problem.dense_columns(block)[0] * _scales(problem, block)
        X *= roots[:, None]
        X -= own @ (taken := inverse @ X)
        return taken, X

    def half(k: int) -> Floats:
        products = np.zeros((len(y), len(y)))
        for _, X in map(parts, blocks[k::2]):
            products += X @ X.T
        return products

    products = np.sum(map_tasks(half, min(len(blocks), 2), threads_for(rows)), axis=0)
    if (duals := _solved(products, y - own @ (inverse @ y), alphas)) is None:
        return None
    planes = np.zeros((len(alphas), rows.width))
    planes[:, free] = inverse @ y
    for block in blocks:
        taken, X = parts(block)
        planes[:, block] = (slopes := duals @ X) * _scales(problem, block)
        planes[:, free] -= slopes @ taken.T
    planes[:, free] /= problem.sizes[free]
    return planes


def _is_ridge(problem: Problem, alphas: Sequence[float]) -> bool:
    return not problem.unit.kinked.any() and min(alphas) > 0


def _columns(problem: Problem) -> tuple[Indices, Indices]:
    return np.flatnonzero(problem.free), np.flatnonzero(problem.usable & ~problem.free)


def _scales(problem: Problem, columns: Indices) -> Floats:
    """Times these, the columns all have the same penalty."""
    return np.sqrt(2 / problem.unit.squared[columns])


def _solved(matrix: Floats, right: Floats, alphas: Sequence[float]) -> Floats | None:
    """A row for each alpha that is added to the diagonal."""
    if len(alphas) < MANY_STRENGTHS:
        if matrix.trace() > WIDEST_RANGE * min(alphas):
            return None
        return np.array([np.linalg.solve(matrix + a * np.eye(len(right)), right) for a in alphas])
    values, vectors = np.linalg.eigh(matrix)
    if values[-1] > WIDEST_RANGE * (values[0] + min(alphas)):
        return None
    return (right @ vectors / np.add.outer(alphas, values)) @ vectors.T
