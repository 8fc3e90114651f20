"""Which of the many optimal coefficient vectors to give when columns are redundant.

Solvers leave a redundant column's coefficient at zero. The estimators give the slopes of least
norm instead, on standardised columns unless asked for raw ones. A table's fit may move the zeros
to other columns.
"""

from dataclasses import replace

import numpy as np

from gradfit.errors import DataError
from gradfit.rows import Rows, as_dense, target_only
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.solvers.linalg.basis import (
    CENTRED_ROUNDING,
    RAW_ROUNDING,
    Basis,
    find_basis,
    least_squares_step,
    refuse_unusable,
)
from gradfit.solvers.linalg.kernels.elimination import eliminate

# With more columns than rows, a column must be this far from the earlier ones to be picked.
# Later columns can always take its place, and give a better conditioned basis.
CLEARLY_NEW = 1e-8
# A sparse matrix with more columns than rows is copied into a dense one, up to this size.
MAX_DENSE_VALUES = 50_000_000
# A column with less than this share of a combination that is zero has no part in it. A smaller
# share would let rounding involve unrelated columns, and a larger one would miss very rare levels.
NEGLIGIBLE = 1e-7
# This share of a column's mean is added to its size, so that the rounding in a column that is
# constant stays negligible.
MEAN_SHARE = 1e-6
# Moving the zeros to other columns may change the predictions by this share of the target's spread.
# A smaller share would leave more coefficients of ill-conditioned designs without an estimate.
MAX_DRIFT = 1e-9
# Up to this many values, it costs next to nothing to correct the drift of the shortest slopes.
REFINED_VALUES = 50_000


def _spreads(rows: Rows, sizes: Floats, means: Floats) -> tuple[Floats, Flags]:
    """Return the standard deviations, or with no intercept the sizes, and which columns vary."""
    spreads = np.sqrt(np.maximum(sizes**2 - means**2, 0)) if rows.has_intercept else sizes
    return spreads, spreads > 2 * RAW_ROUNDING * np.abs(rows.centres) + 1e-7 * sizes


def idle_part(
    rows: Rows, gram: Floats, null: Floats, redundant: Flags, coef: Floats, standardize: bool
) -> Floats:
    """Return the null vector to subtract from `coef` for the shortest slopes.

    `gram` has the columns' mean products.
    """
    sizes = np.sqrt(gram.diagonal())
    spreads, varies = _spreads(rows, sizes, gram[0])
    null = null[varies[redundant]]
    # Rounding leaves traces of unrelated columns, which a short norm would exploit.
    terms = np.abs(null) * sizes
    null = np.where(terms > 1e-12 * terms.sum(axis=1, keepdims=True), null, 0.0)
    norm = varies * (spreads if standardize else 1.0)
    scaled = null * norm
    lengths = np.linalg.norm(scaled, axis=1)
    change = np.linalg.lstsq(scaled.T / lengths, coef * norm, rcond=1e-15)[0] / lengths @ null
    change[0] -= change @ rows.centres
    return change


def least_norm(rows: Rows, basis: Basis, coef: Floats, standardize: bool) -> Floats:
    """Return the coefficients with the same predictions and the shortest slopes."""
    if not len(basis.null) or basis.gram is None:
        return coef
    change = idle_part(rows, basis.gram[:-1, :-1], basis.null, basis.redundant, coef, standardize)
    if rows.n * rows.width > REFINED_VALUES:
        return coef - change
    # What rounding lets the change do to the predictions would show in a perfect fit.
    return with_same_predictions(rows, basis, coef - change, coef)


def with_same_predictions(rows: Rows, basis: Basis, coef: Floats, original: Floats) -> Floats:
    """Correct `coef` so that it predicts what `original` does, to their rounding."""
    score = rows.precise_score(coef)[0] - rows.precise_score(original)[0]
    return coef + least_squares_step(rows, basis, score)[0]


def basis_with_null(rows: Rows, basis: Basis | None) -> Basis:
    """Return a fit's basis, or else a new one, with `null` solved for the redundant columns."""
    if basis is None:
        basis = wide_basis(rows, False, True) if rows.n < rows.width else find_basis(rows)
    if basis.gram is not None:
        return replace(basis, null=_solved_for(basis.null, basis.redundant))
    whole, places = rows.materialise(), np.flatnonzero(basis.redundant)
    X = as_dense(whole.X)
    weighted = X[:, places].T * (whole.weights / rows.total_weight)
    null = -(weighted @ (X @ basis.transform.T)) @ basis.transform
    null[np.arange(len(places)), places] = 1
    return replace(basis, null=null)


def _solved_for(null: Floats, columns: Flags) -> Floats:
    """Mix the combinations so that each has just one of these columns."""
    solved = np.asarray(np.linalg.solve(null[:, columns], null), np.float64)
    solved[:, columns] = np.eye(len(null))
    return solved


class NullSpace:
    """The combinations of the columns that are zero, as columns are left out one set at a time.

    Gauss-Jordan elimination uses up one combination for each column that is left out.
    """

    def __init__(self, rows: Rows, basis: Basis) -> None:
        sizes = basis.sizes + MEAN_SHARE * np.abs(rows.centres)
        sizes[sizes == 0] = 1
        # The nearer a column is to the others, the more it magnifies rounding in its share.
        noise = CENTRED_ROUNDING * np.linalg.norm(basis.transform, axis=0) * basis.sizes
        self._null = np.ascontiguousarray(basis.null * sizes)
        self._null /= np.abs(self._null).max(axis=1, keepdims=True)
        self._null[np.abs(self._null) < np.maximum(noise, NEGLIGIBLE)] = 0
        self._means = rows.centres / sizes if rows.has_intercept else None
        self._solved_for = np.full(len(self._null), -1)  # A used combination has its column here.
        self._first_choice = np.flatnonzero(basis.redundant)

    def involved(self) -> Flags:
        """Flag the columns that have a part in a combination that is not used up."""
        return np.asarray((self._null != 0)[self._solved_for < 0].any(axis=0))

    def spans(self, columns: Indices, without: Indices | None = None) -> bool:
        """Tell whether these columns are combinations of those that are left, less `without`."""
        both = columns if without is None else np.append(without, columns)
        trial = self._null[:, both][self._solved_for < 0]
        trial = trial[trial.any(axis=1)]
        if len(trial) < len(columns):
            return False
        solved_for, first = np.full(len(trial), -1), len(both) - len(columns)
        eliminate(np.ascontiguousarray(trial), solved_for, np.arange(len(both)), NEGLIGIBLE)
        return bool(np.count_nonzero(solved_for >= first) == len(columns))

    def leave_out(self, columns: Indices) -> None:
        eliminate(self._null, self._solved_for, np.ascontiguousarray(columns), NEGLIGIBLE)

    def replacing(self, columns: Indices) -> Flags:
        """Flag the other columns that these, which were left out, are combinations of."""
        others = np.asarray(self._null[self._is_solved_for(columns)].any(axis=0))
        others[columns] = False
        return others

    def undetermined(self, unsettled: Indices) -> Flags:
        """Flag the coefficients that can still change, or could if these columns were kept."""
        null = self._null[(self._solved_for < 0) | self._is_solved_for(unsettled)]
        flags = np.asarray(null.any(axis=0))
        if self._means is not None:  # The user's intercept is that of the raw columns.
            shifts, reach = null[:, 0] - null @ self._means, np.abs(null) @ np.abs(self._means)
            flags[0] = (np.abs(shifts) > NEGLIGIBLE * (reach + np.abs(null[:, 0]))).any()
        return flags

    def redundant(self) -> Flags:
        """Flag the columns that were left out, and as many of the solver's as are still needed."""
        self.leave_out(self._first_choice[::-1])
        self.leave_out(np.flatnonzero(self.involved())[::-1])
        return self._flags(self._solved_for)[:-1]

    def _is_solved_for(self, columns: Indices) -> Flags:
        return self._flags(columns)[self._solved_for]

    def _flags(self, columns: Indices) -> Flags:
        """Flag these columns. One more flag, at the end, stands for -1."""
        flags = np.zeros(self._null.shape[1] + 1, bool)
        flags[columns] = True
        return flags


def with_others_redundant(
    rows: Rows, basis: Basis, redundant: Flags, coefs: Floats
) -> tuple[Basis, Floats, Floats] | None:
    """Move the zeros to the `redundant` columns. Return the basis, coefficients and their drift.

    The drift is the root mean square change in each fit's predictions. Return None if the columns
    that would be left are too near one another to keep the predictions.
    """
    try:
        null = _solved_for(basis.null, redundant)
    except np.linalg.LinAlgError:
        return None
    transform = basis.transform - basis.transform[:, redundant] @ null
    other = replace(basis, transform=transform, null=null, redundant=redundant)
    if not (changes := -coefs[:, redundant] @ null).any():
        return other, coefs, np.zeros(len(coefs))
    drift = np.sqrt(rows.transformed(changes).gram().diagonal()[:-1] / rows.total_weight)
    target = np.sqrt(target_only(rows).gram()[-1, -1] / rows.total_weight)
    if not (drift <= MAX_DRIFT * target).all():
        return None
    if rows.has_intercept:
        changes[:, 0] -= changes @ rows.centres
    return other, coefs + changes, drift


def wide_basis(rows: Rows, shortest: bool, standardize: bool) -> Basis:
    """Find a basis for more columns than rows, without any p × p matrix.

    It spans the slopes of least norm if `shortest`, and otherwise the first independent columns.
    """
    if rows.traits.dense_is_costly and rows.n * rows.width > MAX_DENSE_VALUES:
        raise DataError(
            f"There are more columns, {rows.width:,}, than rows, {rows.n:,}, so many fits are "
            "perfect. Use a penalty, such as alpha='cv'."
        )
    whole = rows.materialise()
    X = as_dense(whole.X)
    shares = whole.weights / rows.total_weight
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.sqrt(np.append(np.einsum("i,ij,ij->j", shares, X, X), shares @ whole.y**2))
    rows.refuse_non_finite()  # Rows of no weight were not copied.
    refuse_unusable(rows, sizes)
    sizes, means = sizes[:-1], shares @ X * rows.has_intercept
    spreads, varies = _spreads(rows, sizes, means)
    units = np.where(varies, spreads, np.inf)
    standard = (X - means) * np.sqrt(shares)[:, None] / units

    _, values, directions = np.linalg.svd(standard, full_matrices=False)
    noise = CENTRED_ROUNDING * values[0] + RAW_ROUNDING * np.linalg.norm(rows.centres / units)
    rank = np.count_nonzero(values > noise)
    # These are the coordinates of the columns in an orthonormal basis.
    coordinates = values[:rank, None] * directions[:rank]
    picked = _first_independent(coordinates)
    if not shortest:
        transform = np.zeros((rank, rows.width))
        transform[:, picked] = np.linalg.inv(coordinates[:, picked]).T / units[picked]
    elif standardize:
        transform = directions[:rank] / values[:rank, None] / units
    else:
        transform = np.linalg.pinv(coordinates * (spreads * varies), rcond=0).T
    redundant = ~picked
    if rows.has_intercept:
        transform[:, 0], redundant[0] = -(transform[:, 1:] @ means[1:]), False
        transform = np.vstack([np.eye(1, rows.width), transform])
    return Basis(rows, transform, np.empty((0, rows.width)), redundant, sizes, None)


def _first_independent(coordinates: Floats) -> Flags:
    """Pick as many columns as there are coordinates, each the first that adds a direction."""
    rank, width = coordinates.shape
    # One factorisation settles the leading columns, up to the first that is not clearly new.
    first = np.flatnonzero(np.linalg.norm(coordinates, axis=0) > CLEARLY_NEW)[:rank]
    directions, triangle = np.linalg.qr(coordinates[:, first])
    found = int(np.logical_and.accumulate(abs(triangle.diagonal()) > CLEARLY_NEW).sum())
    picked, orthonormal = np.zeros(width, bool), np.empty((rank, rank))
    picked[first[:found]], orthonormal[:found] = True, directions.T[:found]
    for threshold in (CLEARLY_NEW, 1e-11, 1e-14, 0.0):
        for j in np.flatnonzero(~picked):
            if found == rank:
                return picked
            rest, earlier = coordinates[:, j], orthonormal[:found]
            for _ in range(2):
                rest = rest - (earlier @ rest) @ earlier
            if (length := np.linalg.norm(rest)) > threshold:
                orthonormal[found], picked[j], found = rest / length, True, found + 1
    return picked
