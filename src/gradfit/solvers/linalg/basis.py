"""An orthonormal basis for the columns, and the columns that add nothing to it.

The Cholesky factor of the Gram matrix gives both at once on ordinary data. It squares the
condition number, so on a hard design it is only a first guess: the rows are read again in that
basis, where the Gram matrix is close to the identity, and the guess is corrected. That is
CholeskyQR2 (Fukaya, Nakatsukasa, Yanagisawa and Yamamoto 2014), as accurate as Householder QR.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.errors import DataError
from gradfit.rows import Rows, Subset, rows_for
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.kernels.cholesky import orthogonalise_few

EPSILON = float(np.finfo(np.float64).eps)
# A pivot under this share of its column's squared length is too small for one Gram matrix to judge.
UNRESOLVED = 1e-11
# Above this condition number one Gram matrix leaves the basis too far from orthonormal.
WELL_CONDITIONED = 1e5
# Above this one it leaves the combinations that vanish too rough to add to a solution.
SHARP_NULL = 100
# Each round gains five digits or more, so a few reach the precision of a double.
MAX_ROUNDS = 8
# A column is redundant if all that is new in it could be rounding: a few units in the last place
# of its raw terms, or the 13 digits of their spread that arithmetic and text files preserve.
RAW_ROUNDING, CENTRED_ROUNDING = 2 * EPSILON, 1e-13
# Columns that one compiled loop factorises. Halving is quicker from fewer, but less accurate.
FEW_COLUMNS = 400
# Spreads outside this range would overflow or underflow in products.
SMALLEST, LARGEST = 1e-100, 1e100


@dataclass(frozen=True)
class Basis:
    rows: Rows  # Those that it was found on: all of them, or a sample.
    lines: Floats  # The columns `lines @ x` are orthogonal, with a weighted mean square of 1.
    null: Floats  # For each redundant column, a combination of the columns that is zero.
    redundant: Flags  # Whether each column is a combination of the earlier ones.
    sizes: Floats  # The root mean square of each column.
    gram: (
        Floats | None
    )  # The weighted mean products of the columns and y, unless they are too many.

    @cached_property
    def condition(self) -> float:
        """How far the basis magnifies rounding in the columns."""
        return float((np.abs(self.lines) @ self.sizes).max(initial=1.0))

    @cached_property
    def projection(self) -> Floats:
        """The least-squares coefficients of the columns `lines @ x`."""
        assert self.gram is not None
        return self.lines @ self.gram[:-1, -1]

    @cached_property
    def inverse(self) -> Floats:
        """Turns the columns `lines @ x` back into x."""
        assert self.gram is not None
        return self.gram[:-1, :-1] @ self.lines.T


def orthogonalise(gram: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """As `orthogonalise_few`, by halves, so that most of the work is products of matrices."""
    if (size := len(floors)) <= FEW_COLUMNS:
        return orthogonalise_few(np.ascontiguousarray(gram), floors)
    half, lines, pivots = size // 2, np.zeros((size, size)), np.empty(size)
    lines[:half, :half], pivots[:half] = orthogonalise(gram[:half, :half], floors[:half])
    kept = pivots[:half] > floors[:half]
    root = lines[:half, :half][kept] / np.sqrt(pivots[:half][kept])[:, None]
    shared = gram[half:size, :half] @ root.T
    rest, pivots[half:] = orthogonalise(
        gram[half:size, half:size] - shared @ shared.T, floors[half:]
    )
    lines[half:, half:], lines[half:, :half] = rest, -(rest @ shared) @ root
    return lines, pivots


def inverse_root(matrix: Floats, skipped: Flags | None = None, floor: float = 1e-14) -> Floats:
    """R with R'R the inverse of the matrix, less its `skipped` and its singular directions."""
    floors = floor * matrix.diagonal()
    if skipped is not None:
        floors[skipped] = np.inf
    lines, pivots = orthogonalise(matrix, floors)
    kept = pivots > floors
    return lines[kept] / np.sqrt(pivots[kept])[:, None]


def rounding(lines: Floats, sizes: Floats, centres: Floats) -> Floats:
    """The size that each combination `lines @ x` could reach by rounding alone."""
    return np.abs(lines) @ (RAW_ROUNDING * np.abs(centres) + CENTRED_ROUNDING * sizes)


def term_size(rows: Rows, sizes: Floats, coef: Floats) -> float:
    """The usual size of the terms that make up a residual, for *uncentred* X and y.

    Rounding in a residual is relative to this. `sizes` are those of the centred columns.
    """
    return abs(rows.y_centre) + float(np.abs(coef) @ (np.abs(rows.centres) + sizes))


def refuse_unusable(rows: Rows, sizes: Floats) -> None:
    """Raise unless the root mean squares of the columns and y show finite values of usable size."""
    if sizes.min() >= SMALLEST and sizes.max() <= LARGEST:
        return
    if not math.isfinite(sizes.sum()):
        rows.refuse_non_finite()
    largest = rows.columns().largest
    for wrong, words in (
        (largest > LARGEST, f"more than {LARGEST:g}"),
        ((largest > 0) & (largest < SMALLEST), f"less than {SMALLEST:g}"),
        (~np.isfinite(sizes), f"more than {LARGEST:g}"),
    ):
        if wrong.any():
            raise DataError(
                f"The values of {rows.name(int(wrong.argmax()))} vary by {words}. Rescale them."
            )


def find_basis(rows: Rows) -> Basis:
    gram = rows.gram() / rows.total_weight
    sizes = np.sqrt(gram.diagonal())
    refuse_unusable(rows, sizes)
    sizes = sizes[:-1]
    floors = UNRESOLVED * sizes**2
    lines, pivots = orthogonalise(gram, floors)
    redundant = pivots <= floors
    basis = _normalised(rows, lines, pivots, redundant, sizes, gram)
    settled = basis.condition <= WELL_CONDITIONED
    if settled and redundant.any() and len(suspects := lines[redundant & (sizes > 0)]):
        settled = basis.condition <= SHARP_NULL and _all_vanish(rows, suspects, sizes)
    noise = rounding(lines, sizes, rows.centres) ** 2
    if settled and (redundant | (pivots > noise)).all():
        return basis

    for _ in range(MAX_ROUNDS):
        products = rows.combined(lines).gram() / rows.total_weight
        squares = products.diagonal()[:-1]
        floors = np.maximum(UNRESOLVED * squares, noise)
        correction, pivots = orthogonalise(products, floors)
        lines, redundant = correction @ lines, pivots <= floors
        left = _normalised(rows, correction, pivots, redundant, np.sqrt(squares), None).condition
        if (floors == noise)[redundant].all() and left <= 100:
            break
        noise = rounding(lines, sizes, rows.centres) ** 2
    return _normalised(rows, lines, pivots, redundant, sizes, gram)


def sampled_basis(rows: Rows, sample: Subset) -> Basis:
    """The basis of a sample if that will do for all the rows.

    A sample cannot show that a column is redundant: it may just have missed a rare level.
    """
    few = rows_for(sample.X, sample.y, sample.weights, n_jobs=rows.n_jobs)
    few.centres = rows.centres  # They set what counts as rounding.
    with suppress(DataError):  # All the rows will raise it again, with the right place.
        basis = find_basis(few)
        if not basis.redundant.any():
            return basis
    return find_basis(rows)


def _all_vanish(rows: Rows, lines: Floats, sizes: Floats) -> bool:
    lengths = np.sqrt(rows.combined(lines).gram().diagonal()[:-1] / rows.total_weight)
    return bool((lengths <= rounding(lines, sizes, rows.centres)).all())


def _normalised(
    rows: Rows, lines: Floats, pivots: Floats, redundant: Flags, sizes: Floats, gram: Floats | None
) -> Basis:
    kept = ~redundant
    unit_lines = lines[kept] / np.sqrt(pivots[kept])[:, None]
    return Basis(rows, unit_lines, lines[redundant], redundant, sizes, gram)
