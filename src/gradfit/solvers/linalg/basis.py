"""An orthonormal basis for the columns, and the columns that add nothing to it.

On ordinary data the Cholesky factor of the Gram matrix gives both at once. It squares the
condition number, so on a hard design it is only a first guess: the rows are read again in that
basis, where the Gram matrix is close to the identity, and the guess is corrected. That is
CholeskyQR2 (Fukaya, Nakatsukasa, Yanagisawa and Yamamoto 2014), as accurate as Householder QR.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.errors import DataError
from gradfit.rows import Rows, Subset, column_name, rows_for
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.cholesky import orthogonalise

EPSILON = float(np.finfo(np.float64).eps)
# A pivot under this share of its column's squared length is too small for one Gram matrix to judge.
UNRESOLVED = 1e-11
# Above this condition number, one Gram matrix leaves the basis too far from orthonormal.
WELL_CONDITIONED = 1e5
# Above this condition number, an exact quantile fit works on orthonormalised columns throughout.
ILL_CONDITIONED = 3e3
# Above this condition number, one Gram matrix gives null vectors too rough to add to a solution.
ACCURATE_NULL = 100
# A quantile fit charges for their error, so keeps them up to this one if they vanish to rounding.
ROUGH_NULL = 1000
# Each round gains five digits or more, so a few rounds reach the precision of a double.
MAX_ROUNDS = 8
# A column is redundant if all that is new in it could be rounding: a few units in the last place
# of its raw terms, or the 13 digits of their spread that arithmetic and text files preserve.
RAW_ROUNDING, CENTRED_ROUNDING = 2 * EPSILON, 1e-13
# Spreads outside this range would overflow or underflow in products.
SMALLEST, LARGEST = 1e-100, 1e100
# A rough basis comes from a sample if the design has this many values. The sample has this many
# times √(np) rows.
SAMPLED_VALUES, BASIS_SAMPLE = 2_000_000, 2.0


@dataclass(frozen=True)
class Basis:
    """The columns `transform @ x` are orthogonal, and each has a weighted mean square of 1."""

    rows: Rows  # The basis was found on these rows, which may be a sample.
    transform: Floats
    null: Floats  # Each redundant column has a row here: a combination of columns that is zero.
    redundant: Flags  # A column is redundant if it is a combination of the earlier ones.
    sizes: Floats  # These are the root mean squares of the columns.
    gram: Floats | None  # It has the mean products of the columns and y, unless those are too many.

    @property
    def rank(self) -> int:
        return len(self.transform)

    @property
    def directions(self) -> Floats:
        """The change in the coefficients that adds each orthonormal column to the fit."""
        return self.transform

    @cached_property
    def condition(self) -> float:
        """The factor by which the basis magnifies rounding in the columns."""
        return float((np.abs(self.transform) @ self.sizes).max(initial=1.0))

    @cached_property
    def projection(self) -> Floats:
        """The least-squares coefficients of the columns `transform @ x`."""
        assert self.gram is not None
        return self.transform @ self.gram[:-1, -1]

    @cached_property
    def inverse(self) -> Floats:
        """The matrix that turns the columns `transform @ x` back into x."""
        assert self.gram is not None
        return self.gram[:-1, :-1] @ self.transform.T


def rounding(transform: Floats, sizes: Floats, centres: Floats) -> Floats:
    """Return the size that each combination `transform @ x` could reach by rounding alone."""
    return np.abs(transform) @ (RAW_ROUNDING * np.abs(centres) + CENTRED_ROUNDING * sizes)


def term_size(rows: Rows, sizes: Floats, coef: Floats) -> float:
    """Return the usual size of the terms that make up a residual, for *uncentred* X and y.

    Rounding in a residual is relative to this. `sizes` are those of the centred columns.
    """
    return abs(rows.y_centre) + float(np.abs(coef) @ (np.abs(rows.centres) + sizes))


def least_squares_step(rows: Rows, basis: Basis, score: Floats) -> tuple[Floats, float]:
    """Return the uncentred step that cancels a `precise_score`, and the mean square it saves."""
    projection = basis.transform @ (score - rows.centres * score[:1]) / rows.total_weight
    step = projection @ basis.directions
    step[:1] -= step @ rows.centres
    return step, float(projection @ projection)


def refuse_unusable(rows: Rows, sizes: Floats) -> None:
    """Raise unless the root mean squares of the columns and y show finite values of usable size."""
    if _are_usable(sizes):
        return
    if not math.isfinite(sizes.sum()):
        rows.refuse_non_finite()
    largest = rows.column_stats().largest
    for wrong, words in (
        (largest > LARGEST, f"more than {LARGEST:g}"),
        ((largest > 0) & (largest < SMALLEST), f"less than {SMALLEST:g}"),
        (~np.isfinite(sizes), f"more than {LARGEST:g}"),
    ):
        if wrong.any():
            name = column_name(rows, int(wrong.argmax()))
            raise DataError(f"The values of {name} vary by {words}. Rescale them.")


def _are_usable(sizes: Floats) -> bool:
    return bool(sizes.min() >= SMALLEST and sizes.max() <= LARGEST)


def find_basis(rows: Rows, null_limit: float = ACCURATE_NULL) -> Basis:
    gram = rows.gram() / rows.total_weight
    refuse_unusable(rows, np.sqrt(gram.diagonal()))
    return basis_from(rows, gram, null_limit)


def basis_for(rows: Rows, seed: int) -> Basis:
    """Find a rough basis, from a sample if that saves the costly pass for the Gram matrix."""
    count = int(BASIS_SAMPLE * math.sqrt(rows.n * rows.width))
    is_small = rows.n * rows.width < SAMPLED_VALUES or 8 * count > rows.n
    # Rows on disk computed their Gram matrix in the first pass, and a sparse one is cheap.
    if is_small or rows.traits.pass_is_costly or rows.traits.dense_is_costly:
        return find_basis(rows, ROUGH_NULL)
    return sampled_basis(rows, rows.sample(count, seed))


def sampled_basis(rows: Rows, sample: Subset) -> Basis:
    """Find the basis of a sample, or that of all the rows if the sample's will not do.

    A sample cannot show that a column is redundant, since it may just have missed a rare level.
    Nor can it say where a bad value is.
    """
    sampled = rows_for(sample.X, sample.y, sample.weights, n_jobs=rows.n_jobs)
    sampled.centres = rows.centres  # The centres set what counts as rounding.
    gram = sampled.gram() / sampled.total_weight
    if _are_usable(np.sqrt(gram.diagonal())):
        basis = basis_from(sampled, gram)
        if not basis.redundant.any():
            return basis
    return find_basis(rows)


def basis_from(rows: Rows, gram: Floats, null_limit: float = ACCURATE_NULL) -> Basis:
    """`gram` has the rows' mean products, which are of a usable size."""
    sizes = np.sqrt(gram.diagonal()[:-1])
    floors = UNRESOLVED * sizes**2
    transform, pivots = orthogonalise(gram, floors)
    redundant = pivots <= floors
    basis = _normalised(rows, transform, pivots, redundant, sizes, gram)
    settled = basis.condition <= WELL_CONDITIONED
    if settled and redundant.any() and len(suspects := transform[redundant & (sizes > 0)]):
        settled = basis.condition <= null_limit and _all_vanish(rows, suspects, sizes)
    noise = rounding(transform, sizes, rows.centres) ** 2
    if settled and (redundant | (pivots > noise)).all():
        return basis

    for _ in range(MAX_ROUNDS):
        products = rows.transformed(transform).gram() / rows.total_weight
        squares = products.diagonal()[:-1]
        floors = np.maximum(UNRESOLVED * squares, noise)
        correction, pivots = orthogonalise(products, floors)
        transform, redundant = correction @ transform, pivots <= floors
        left = _normalised(rows, correction, pivots, redundant, np.sqrt(squares), None).condition
        if (floors == noise)[redundant].all() and left <= ACCURATE_NULL:
            break
        noise = rounding(transform, sizes, rows.centres) ** 2
    return _normalised(rows, transform, pivots, redundant, sizes, gram)


def _all_vanish(rows: Rows, suspects: Floats, sizes: Floats) -> bool:
    """Test one mixture of the combinations. Its weights are irrational, so nothing cancels."""
    weights = (2 - np.cos(np.arange(len(suspects)))) / rounding(suspects, sizes, rows.centres)
    return bool(rows.transformed((weights @ suspects)[None]).gram()[0, 0] <= rows.total_weight)


def _normalised(
    rows: Rows,
    transform: Floats,
    pivots: Floats,
    redundant: Flags,
    sizes: Floats,
    gram: Floats | None,
) -> Basis:
    orthonormal = transform[~redundant] / np.sqrt(pivots[~redundant])[:, None]
    return Basis(rows, orthonormal, transform[redundant], redundant, sizes, gram)
