"""What rows that are mostly zeros share, whether they came as a sparse matrix or as codes.

A tile costs p for each row, which serves a narrow matrix. For a wide one, the operations that
solvers repeat are done on the nonzero entries instead, and samples are CSR matrices.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
lazy from scipy import sparse

from gradfit.errors import DataError
from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.rows.dense import DenseRows
from gradfit.rows.interface import ColumnStats, Evaluation, SparseEntries, Traits, centre_coef
from gradfit.rows.local import LocalRows, residual_form, upper_medians
from gradfit.rows.matrices import FILLED, Matrix
from gradfit.rows.queries import DualCheck, DualResult
from gradfit.rows.sparse_matrix import SparseMatrix
from gradfit.rows.subset import EXTRA_COLUMNS, POSITIONS, Subset
from gradfit.rows.tiled import TiledRows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import at
lazy from gradfit.rows.epochs import EpochResult, EpochSettings, has_lazy_updates, run_lazy_epoch
lazy from gradfit.rows.kernels import compressed

# A p × p matrix is formed for at most this many columns.
MAX_GRAM_COLUMNS = 10_001
# Under this n·p, the tiled kernel in twice the precision is quick enough.
PRECISE_VALUES = 10_000_000
# `evaluate_many` holds this many residuals at once.
HELD_RESIDUALS = 1_000_000
# A combination of columns that cancels by more than this factor is summed row by row.
CANCELLATION = 1e3
# A wide matrix's column keeps a centre of zero up to this many median deviations from its median.
OFF_CENTRE = 5
# A sparse Gram matrix is worth forming only if the usual row has at most this many entries.
SHORT_ROW = 40
# Precise sums are exact for whole numbers of up to this many bits. More leave the factors fewer.
ENTRY_BITS = 10

_BY_ENTRIES = Traits(dense_is_costly=True)


class WideRows(TiledRows):
    _is_wide: bool
    _matrix: SparseMatrix  # All the views share it. It keeps the centres that the rows began with.

    @abstractmethod
    def _selected(self, kept: Indices) -> Matrix:
        """Return these columns of X, as it was given."""

    @property
    def _tiles_are_costly(self) -> bool:
        """Whether a tile would hold every column of a wide matrix."""
        return self._is_wide

    @property
    def _sums_entries(self) -> bool:
        return self._tiles_are_costly and not len(self._transform)

    @property
    def _by_entries(self) -> bool:
        return self._is_wide and not len(self._transform)

    @property
    def _shift(self) -> Floats:
        """What the present centres take off the centred matrix."""
        return self._stored_centres[self._ones :] - self._matrix.centres

    @property
    def _centred_y(self) -> Floats:
        return self._y - self.y_centre

    @property
    def traits(self) -> Traits:
        return _BY_ENTRIES if self._by_entries else DenseRows.traits

    @property
    def entries(self) -> SparseEntries | None:
        return self if self._by_entries and not self._shift.any() else None

    def _centres_of(self, values: Floats) -> Floats:
        """Choose centres for some columns, from a few of their rows."""
        medians = upper_medians(values)
        if self._is_wide:  # A centre costs a copy of the matrix.
            medians *= np.abs(medians) > OFF_CENTRE * upper_medians(abs(values - medians))
        return medians

    def _with_columns(self, columns: Indices) -> LocalRows:
        if not len(kept := columns[self._ones :] - self._ones):
            return self._with_matrix(DenseRows, np.empty((self.n, 0)), self.centres[columns])
        centres = np.append(np.zeros(self._ones), self._matrix.centres[kept])
        rows = self._with_matrix(type(self), self._selected(kept), centres)
        return rows.recentred(self.centres[columns], self.y_centre)

    def _subset(self, picks: Indices) -> Subset:
        if self.entries is None:
            return self.take(picks)
        picks, X = picks if len(picks) else np.arange(self.n), self._matrix.design
        table = np.zeros((len(picks), EXTRA_COLUMNS))
        X = X if len(picks) == self.n else X[picks]
        rows = Subset(table, self._labels_at(picks), X, at(self.frequencies, picks))
        rows.y[:], rows.weights[:] = self._centred_y[picks], self._row_weights[picks]
        table[:, POSITIONS] = self.first + picks
        return rows

    def gram(self, coef: Floats | None = None) -> Floats:
        if not (self._tiles_are_costly or (self._is_wide and len(self._transform))):
            self._refuse_large_gram()
            return super().gram(coef)
        self.scheduler.count_pass()
        transform, factors = self._transform, self._row_weights
        if coef is not None:
            form = residual_form(coef) @ transform if len(transform) else residual_form(coef)
            factors = (factors * self._values_of(form)) ** 2
        gram = self._stored_gram(factors)
        if not len(transform):
            return gram
        products = transform @ gram
        squares = np.einsum("ij,ij->i", products, transform)
        sizes = np.abs(transform) @ np.sqrt(gram.diagonal())
        cancelled = np.flatnonzero(CANCELLATION**2 * squares < sizes**2)
        for k in cancelled:
            values = self._values_of(transform[k])
            scaled = factors * values
            products[k] = np.append(self._sums(scaled), scaled @ self._centred_y)
            squares[k] = scaled @ values
        gram = products @ transform.T
        gram[:, cancelled] = gram[cancelled].T
        gram[cancelled, cancelled] = squares[cancelled]
        return gram

    def column_stats(self) -> ColumnStats:
        if self.entries is None or not self._tiles_are_costly:
            return super().column_stats()
        self.scheduler.count_pass()
        X, weights, y = self._matrix.centred, self._row_weights, self._centred_y
        inner = compressed.columns(
            X.indptr, X.indices, X.data, X.format == "csr", self._p, np.array(weights)
        )
        first = np.array([[self.total_weight, self.total_weight, 1]])[: self._ones]
        last = [weights @ y, weights @ y**2, np.abs(y).max(where=weights > 0, initial=0)]
        sums, squares, largest = np.vstack([first, inner, last]).T
        return ColumnStats(sums / self.total_weight, squares / self.total_weight, largest)

    def evaluate(self, loss: LossFunction, coef: Floats, other: LossFunction) -> Evaluation:
        if not self._sums_entries:
            return super().evaluate(loss, coef, other)
        self.scheduler.count_pass()
        residuals, shares = self._residuals(coef), self._row_weights / self.total_weight
        factors = shares * loss.derivatives(residuals)
        value = float(shares @ loss.values(residuals))
        other_value = value if other == loss else float(shares @ other.values(residuals))
        return Evaluation(value, other_value, self._sums(factors), float(factors @ residuals))

    def evaluate_many(
        self, loss: LossFunction, coefs: Floats, gradients: bool
    ) -> tuple[Floats, Floats]:
        if not self._sums_entries:
            return super().evaluate_many(loss, coefs, gradients)
        if gradients:
            each = [self.evaluate(loss, coef, loss) for coef in coefs]
            return np.array([one.loss for one in each]), np.array([e.neg_gradient for e in each])
        X, weights, y, ones = self._matrix.csr, self._row_weights, self._centred_y, self._ones
        if len(used := np.flatnonzero(weights)) < self.n:
            X, weights, y = X[used], weights[used], y[used]
        losses = []
        for some in np.array_split(coefs, -(-len(coefs) // max(HELD_RESIDUALS // len(y), 1))):
            levels = ones * some[:, 0] - some[:, ones:] @ self._shift
            residuals = y[:, None] - levels - X @ some[:, ones:].T
            losses.append(weights @ loss.values(residuals.ravel()).reshape(len(y), -1))
        return np.concatenate(losses) / self.total_weight, np.empty((len(coefs), 0))

    def hessian(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        if not self._sums_entries:
            if not len(self._transform):
                self._refuse_large_gram()
            return super().hessian(loss, coef, span)
        self.scheduler.count_pass()
        return self._stored_gram(self._curvatures(loss, coef, span))[:-1, :-1]

    def precise_score(self, coef: Floats) -> tuple[Floats, float]:
        """A large wide matrix gets only working precision, but on the centred columns."""
        if not self._sums_entries or self.n * self.width < PRECISE_VALUES:
            return super().precise_score(coef)
        self.scheduler.count_pass()
        residuals = self._residuals(centre_coef(self, coef))
        score = self._sums(self._row_weights * residuals)
        return score + self.centres * score[0], float(self._row_weights @ residuals**2)

    def check_duals(self, checks: Sequence[DualCheck]) -> list[DualResult]:
        if not self._by_entries:
            return super().check_duals(checks)
        count = np.count_nonzero(weights := self._row_weights)
        if any(len(check.positions) < count for check in checks):
            return super().check_duals(checks)
        self.scheduler.count_pass()
        results, nothing = [], Subset.empty(0, self.width)
        for check in checks:  # Every row has its dual, so none can have crossed.
            duals, residuals, y = np.zeros(self.n), self._residuals(check.coef), self._y
            duals[check.positions - self.first] = check.duals
            slopes, zero = (check.quantile - (values <= 0) for values in (residuals, y))
            terms = np.column_stack([slopes * residuals, (slopes - duals) * residuals, zero * y])
            imbalance = self._precise_sums(weights * duals)
            results.append(DualResult(0, nothing, imbalance, *(weights @ terms).tolist()))
        return results

    def run_epoch(self, loss: LossFunction, coef: Floats, settings: EpochSettings) -> EpochResult:
        # Rows that are read as they were given have no shift, whatever the matrix's centres are.
        as_given = not self.centres.any()
        shift = np.append(np.zeros(self._ones), self._shift * (not as_given))
        if not self._by_entries or not has_lazy_updates(settings, shift):
            return super().run_epoch(loss, coef, settings)
        self.scheduler.count_pass()
        weights = self._row_weights / (settings.mean_weight or self.total_weight / self.n)
        anchored = settings.anchor is not None
        slopes = loss.derivatives(self._residuals(coef)) if anchored else np.zeros(self.n)
        X = self._matrix.given_csr if as_given else self._matrix.csr
        return run_lazy_epoch(X, shift, self._centred_y, weights, slopes, loss, coef, settings)

    @property
    def gram_is_sparse(self) -> bool:
        if self._matrix.given.nnz > SHORT_ROW * self.n:
            return False
        X = self._matrix.csr
        filled = np.bincount(X.indices, minlength=self._p) > FILLED * self.n
        others = np.diff(np.append(0, np.cumsum(~filled[X.indices]))[X.indptr]).astype(float)
        return bool(others @ (others - 1) + 2 * (filled.sum() + 2) * self.width < X.nnz + self.n)

    def sparse_gram(self) -> sparse.csc_array:
        self.scheduler.count_pass()
        used = np.flatnonzero(weights := self._row_weights)
        y = sparse.csr_array(self._centred_y[used, None])
        both = sparse.hstack([self._matrix.design[used], y], format="csr")
        return sparse.csc_array(both.T.multiply(weights[used]).tocsr() @ both)

    def hessian_root(
        self, loss: LossFunction, coef: Floats, span: float, columns: Indices
    ) -> sparse.csc_array:
        roots = np.sqrt(self._curvatures(loss, coef, span))
        return self._matrix.scaled_columns(columns, roots)

    def _fitted(self, coef: Floats) -> Floats:
        slopes = coef[self._ones :]
        level = self._ones * coef[0] - self._shift @ slopes
        return self._matrix.product(slopes, self.n_jobs) + level

    def _values_of(self, form: Floats) -> Floats:
        """Return each row's value of a combination of the columns and y."""
        return self._fitted(form[:-1]) + form[-1] * self._centred_y

    def _residuals(self, coef: Floats) -> Floats:
        return np.where(self._row_weights > 0, self._centred_y - self._fitted(coef), 0)

    def _curvatures(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        """Return each row's factor in the Hessian."""
        if loss.family is SQUARED:
            return self._row_weights * (2 * loss.factor / self.total_weight)
        residuals = self._residuals(coef)
        rises = loss.derivatives(residuals + span) - loss.derivatives(residuals - span)
        return self._row_weights * np.maximum(rises, 0) / (2 * span * self.total_weight)

    def _sums(self, factors: Floats) -> Floats:
        """Return the sum of the rows, each times its factor."""
        total, sums = factors.sum(), self._matrix.product(factors, self.n_jobs, transposed=True)
        return np.append([total][: self._ones], sums - total * self._shift)

    def _precise_sums(self, factors: Floats) -> Floats:
        """Return the same sums, in which the factors' leading digits add up exactly in an
        indicator.

        A rare base level's sum is the intercept's less all the other levels', and so would get the
        rounding of them all.
        """
        unit = np.spacing(4 * np.abs(factors).sum()) * 2**ENTRY_BITS
        leading = np.round(factors / unit) * unit
        return self._sums(leading) + self._sums(factors - leading)

    def _stored_gram(self, factors: Floats) -> Floats:
        """Return the Gram matrix of the columns and y before any transform."""
        self._refuse_large_gram()
        inner, y = self._matrix.design_gram(factors), self._centred_y
        if (shift := self._shift).any():
            shift = np.append(np.zeros(self._ones), shift)
            cross = np.outer(factors @ self._matrix.design - factors.sum() / 2 * shift, shift)
            inner -= cross + cross.T
        gram = np.empty((len(inner) + 1, len(inner) + 1))
        gram[:-1, :-1] = inner
        gram[-1] = gram[:, -1] = np.append(self._sums(factors * y), factors @ y**2)
        return gram

    def _refuse_large_gram(self) -> None:
        if self._is_wide and (p := self._ones + self._p) > MAX_GRAM_COLUMNS:
            raise DataError(
                f"This fit needs a matrix of {p:,} × {p:,}, and the limit is "
                f"{MAX_GRAM_COLUMNS - 1:,} columns. With more, use a penalty, such as alpha='cv'."
            )
