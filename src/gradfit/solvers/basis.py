"""An orthonormal basis for the columns, and the columns that add nothing to it.

The Cholesky factor of the Gram matrix gives both at once on ordinary data. It squares the
condition number, so on a hard design it is only a first guess: the rows are read again in that
basis, where the Gram matrix is close to the identity, and the guess is corrected. That is
CholeskyQR2 (Fukaya, Nakatsukasa, Yanagisawa and Yamamoto 2014), as accurate as Householder QR.
"""

from dataclasses import dataclass

import numpy as np

from gradfit.arrays import Flags, Floats
from gradfit.errors import DataError
from gradfit.rows import Rows
from gradfit.solvers.kernels.cholesky import orthogonalise

EPSILON = float(np.finfo(np.float64).eps)
# A pivot under this share of its column's squared length is too small for one Gram matrix to judge.
UNRESOLVED = 1e-11
# Above this condition number one Gram matrix leaves the basis too far from orthonormal.
WELL_CONDITIONED = 1e5
# Each round gains five digits or more, so a few reach the precision of a double.
MAX_ROUNDS = 8
# A column is redundant if all that is new in it could be rounding: a few units in the last place
# of its raw terms, or the 13 digits of their spread that arithmetic and text files preserve.
RAW_ROUNDING, CENTRED_ROUNDING = 2 * EPSILON, 1e-13
# The squares of smaller values underflow.
SMALLEST_SPREAD = 1e-140


@dataclass(frozen=True)
class Basis:
    lines: Floats  # The columns `lines @ x` are orthogonal, with a weighted mean square of 1.
    null: Floats  # For each redundant column, a combination of the columns that is zero.
    redundant: Flags  # Whether each column is a combination of the earlier ones.
    sizes: Floats  # The root mean square of each column.
    condition: float  # How far the basis magnifies rounding in the columns.
    moments: Floats
    inverse: Floats
    total_weight: float


def magnification(lines: Floats, sizes: Floats) -> float:
    return float((np.abs(lines) @ sizes).max(initial=1.0))


def rounding(lines: Floats, sizes: Floats, centres: Floats) -> Floats:
    """The size that each combination `lines @ x` could reach by rounding alone."""
    return np.abs(lines) @ (RAW_ROUNDING * np.abs(centres) + CENTRED_ROUNDING * sizes)


def find_basis(rows: Rows, moments: Floats, total_weight: float) -> Basis:
    """The basis, given the columns' weighted mean products."""
    squares = moments.diagonal()
    sizes = np.sqrt(squares)
    lines, pivots = orthogonalise(moments, UNRESOLVED * squares)
    redundant = pivots <= UNRESOLVED * squares
    settled = True
    if redundant.any() or sizes.min() < SMALLEST_SPREAD:
        _refuse_underflow(rows, sizes)
        suspects = lines[redundant & (sizes > 0)]
        if len(suspects):
            lengths = rows.combined(suspects).gram().diagonal()[:-1] / total_weight
            settled = bool((np.sqrt(lengths) <= rounding(suspects, sizes, rows.centres)).all())
    basis = _normalised(lines, pivots, redundant, sizes, moments, total_weight)
    if settled and basis.condition <= WELL_CONDITIONED:
        return basis

    for _ in range(MAX_ROUNDS):
        moments = rows.combined(lines).gram()[:-1, :-1] / total_weight
        noise = rounding(lines, sizes, rows.centres) ** 2
        floors = np.maximum(UNRESOLVED * moments.diagonal(), noise)
        correction, pivots = orthogonalise(moments.copy(), floors)
        lines, redundant = correction @ lines, pivots <= floors
        left = _normalised(correction, pivots, redundant, np.sqrt(moments.diagonal())).condition
        if (floors == noise)[redundant].all() and left <= 100:
            break
    return _normalised(lines, pivots, redundant, sizes)


def _normalised(lines: Floats, pivots: Floats, redundant: Flags, sizes: Floats, moments, total_weight) -> Basis:
    kept = ~redundant
    unit_lines = lines[kept] / np.sqrt(pivots[kept])[:, None]
    return Basis(unit_lines, lines[redundant], redundant, sizes, magnification(unit_lines, sizes), moments, moments@unit_lines.T, total_weight)


def _refuse_underflow(rows: Rows, sizes: Floats) -> None:
    """A column whose squares underflow must not pass for a constant."""
    tiny = np.flatnonzero(sizes < SMALLEST_SPREAD)
    picks = np.eye(rows.width)[tiny]
    if len(tiny) and rows.combined(picks).largest() > 0:
        first = next(j for j, line in zip(tiny, picks, strict=True) if rows.combined(line[None]).largest())
        raise DataError(
            f"Column {first - rows.has_intercept} of X varies by less than {SMALLEST_SPREAD:g}, "
            "which is too little to square. Rescale it."
        )
