"""Large products and Cholesky factors in either precision, as BLAS calls on tiles.

The tiles follow the size alone, so the answer is the same on any number of threads. A bad value or
an overflow gives no warning on any of them, and shows on the diagonal of the products.
"""

from collections.abc import Callable
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import map_blocks, map_tasks

# The longest side of a tile. Longer ones run a little faster, and share out worse.
TILE = 512
# Multiplications from which threads pay.
WORTH_SHARING = 10_000_000
# Columns in a step of the factorisation. More speed the products, and slow the inverses.
PANEL = 64
# Beside rounding, the least that is left of a column that does not repeat others.
LEAST_PIVOT = 100
# Values of X that are copied at a time.
BLOCK_VALUES = 12_000_000
# The side of a matrix of products from which single precision saves more than refinement costs.
ROUGH_SIZE = 400
# Refinement ends once the next step would be this small beside the solution. It gives up if a step
# is over this share of the one before.
SETTLED, CONTRACTION = 1e-12, 0.1


def scaled(X: Floats, scales: Floats, roots: Floats | None, kind: Any, n_jobs: int | None) -> Any:
    """X with its columns times `scales` and its rows times `roots`, in a precision."""
    out = np.empty(X.shape, kind)

    def fill(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):
            np.multiply(X[start:stop], scales, out=out[start:stop], casting="same_kind")
            if roots is not None:
                out[start:stop] *= roots[start:stop, None].astype(kind)

    map_blocks(fill, len(X), X.shape[1], n_jobs)
    return out


def add_products(lines: Any, out: Any, n_jobs: int | None) -> None:
    """`out += lines @ lines.T`."""
    count = 2 * -(-len(lines) // (2 * TILE)) if lines.size * len(lines) > WORTH_SHARING else 1
    sides = [slice(*pair) for pair in pairwise(len(lines) * k // count for k in range(count + 1))]
    tiles = [*combinations(sides, 2), *zip(sides, sides, strict=True)]

    def add(k: int) -> None:
        down, across = tiles[k]
        with np.errstate(all="ignore"):
            out[down, across] += lines[down] @ lines[across].T
        if down != across:
            out[across, down] = out[down, across].T

    map_tasks(add, len(tiles), n_jobs)


def tiled_gram(rows: Rows, scales: Floats | None = None, kind: Any = np.float64) -> Any:
    """`rows.gram()` for many dense columns, which with y are first multiplied by `scales`."""
    size, positions = rows.width + 1, rows.target_only().sample(rows.n, 0).positions
    gram, scales = np.zeros((size, size), kind), np.ones(size) if scales is None else scales
    for part in np.array_split(positions, -(-len(positions) * size // BLOCK_VALUES)):
        block = (rows if len(part) == len(positions) else rows.among(part)).sample(rows.n, 0)
        roots = None if (block.weights == 1).all() else np.sqrt(block.weights)
        lines = scaled(block.table[:, :size], scales, roots, kind, rows.n_jobs).T
        add_products(lines, gram, rows.n_jobs)
    return gram


def factorised(matrix: Any, n_jobs: int | None) -> Callable[[Floats], Floats] | None:
    """A solver for a positive definite matrix, which it overwrites. None if it is barely that.

    The diagonal blocks are kept as inverses, which is accurate enough to refine a solution with.
    """
    size, least = len(matrix), LEAST_PIVOT * np.finfo(matrix.dtype).eps * matrix.diagonal()
    panels = [slice(start, start + PANEL) for start in range(0, size, PANEL)]

    def eliminate(panel: slice) -> None:
        done, below = matrix[panel, : panel.start], matrix[panel.stop :]
        root = np.linalg.cholesky(matrix[panel, panel] - done @ done.T)
        if not (root.diagonal() ** 2 > least[panel]).all():
            raise np.linalg.LinAlgError
        matrix[panel, panel] = inverse = np.linalg.inv(root)

        def update(start: int, stop: int) -> None:
            part = below[start:stop]
            part[:, panel] = (part[:, panel] - part[:, : panel.start] @ done.T) @ inverse.T

        map_blocks(update, len(below), 2 * panel.stop, n_jobs)

    def solve(right: Floats) -> Floats:
        length = np.abs(right).max() or 1.0
        values = (right / length).astype(matrix.dtype)
        for panel in panels:
            known = matrix[panel, : panel.start] @ values[: panel.start]
            values[panel] = matrix[panel, panel] @ (values[panel] - known)
        for panel in reversed(panels):
            values[panel] = values[panel] @ matrix[panel, panel]
            values[: panel.start] -= values[panel] @ matrix[panel, : panel.start]
        return length * values.astype(np.float64)

    try:
        for panel in panels:
            eliminate(panel)
    except np.linalg.LinAlgError:
        return None
    return solve


def refined(
    solve: Callable[[Floats], Floats], residual: Callable[[Floats], Floats], first: Floats
) -> Floats | None:
    """Iterative refinement from the `first` residual, or None if `solve` is too rough for it."""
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
