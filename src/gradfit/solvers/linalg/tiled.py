"""Large Gram matrices in single or double precision, and solves that refine the single kind.

The products are BLAS calls on tiles that depend on the size alone, so the answer is the same on
any number of threads. A bad value or an overflow gives no warning, and shows on the diagonal.
"""

from collections.abc import Callable
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradfit.rows import Rows, target_only
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_blocks, map_tasks
from gradfit.solvers.linalg.cholesky import cholesky

type Array = NDArray[np.floating]

# No side of a tile is longer than this. Longer ones run a little faster, and share out worse.
TILE = 512
# Threads pay from this many multiplications.
WORTH_SHARING = 10_000_000
# A pivot under this many rounding errors leaves a factor too rough to refine with.
MIN_PIVOT = 100
# This many values of X are copied at a time.
BLOCK_VALUES = 12_000_000
# From a Gram matrix of this order, single precision saves more than refinement costs.
ROUGH_SIZE = 400
# Refinement ends once the next step would be this small relative to the solution. It gives up if a
# step is over this share of the one before.
SETTLED, CONTRACTION = 1e-12, 0.1


def scaled(
    X: Floats, scales: Floats, roots: Floats | None, dtype: DTypeLike, n_jobs: int | None
) -> Array:
    """Copy X, with its columns multiplied by `scales` and its rows by `roots`."""
    out = np.empty(X.shape, dtype)

    def fill(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):
            np.multiply(X[start:stop], scales, out=out[start:stop], casting="same_kind")
            if roots is not None:
                out[start:stop] *= roots[start:stop, None].astype(dtype)

    map_blocks(fill, len(X), X.shape[1], n_jobs)
    return out


def add_products(vectors: Array, out: Array, n_jobs: int | None) -> None:
    """Add `vectors @ vectors.T` to `out`."""
    count = 2 * -(-len(vectors) // (2 * TILE)) if vectors.size * len(vectors) > WORTH_SHARING else 1
    sides = [slice(*pair) for pair in pairwise(len(vectors) * k // count for k in range(count + 1))]
    tiles = [*combinations(sides, 2), *zip(sides, sides, strict=True)]

    def add(k: int) -> None:
        down, across = tiles[k]
        with np.errstate(all="ignore"):
            out[down, across] += vectors[down] @ vectors[across].T
        if down != across:
            out[across, down] = out[down, across].T

    map_tasks(add, len(tiles), n_jobs)


def tiled_gram(rows: Rows, scales: Floats | None = None, dtype: DTypeLike = np.float64) -> Array:
    """Return `rows.gram()` for many dense columns, with them and y multiplied by `scales`."""
    size, positions = rows.width + 1, target_only(rows).materialise().positions
    gram, scales = np.zeros((size, size), dtype), np.ones(size) if scales is None else scales
    for part in np.array_split(positions, -(-len(positions) * size // BLOCK_VALUES)):
        block = (rows if len(part) == len(positions) else rows.select_rows(part)).materialise()
        roots = None if (block.weights == 1).all() else np.sqrt(block.weights)
        vectors = scaled(block.table[:, :size], scales, roots, dtype, rows.n_jobs).T
        add_products(vectors, gram, rows.n_jobs)
    return gram


def factorised(matrix: Array, n_jobs: int | None) -> Callable[[Floats], Floats] | None:
    """Return a solver to refine with, or None if the matrix is barely positive definite."""
    floors = MIN_PIVOT * np.finfo(matrix.dtype).eps * matrix.diagonal().astype(np.float64)
    factor = cholesky(matrix, floors, n_jobs)
    return factor.solve if factor.is_definite else None


def refined(
    solve: Callable[[Floats], Floats], residual: Callable[[Floats], Floats], first: Floats
) -> Floats | None:
    """Refine iteratively from the `first` residual. Return None if `solve` is too rough."""
    solution = solve(first)
    size = last = np.abs(solution).max()
    while last:
        solution += (step := solve(residual(solution)))
        length = np.abs(step).max()
        if length * (length / last) <= SETTLED * size:
            break
        if not length < CONTRACTION * last:
            return None
        last = length
    return solution
