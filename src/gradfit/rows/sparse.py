"""Rows of a SciPy CSR or CSC matrix.

The dense kernels can read such rows a tile at a time, at a cost of p for each row. That serves a
narrow matrix as it is. For a wide one, the operations that solvers repeat are done on the entries.
A column's centre is its median, so only columns that are mostly filled are ever shifted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gradfit.arrays import Floats, Indices
from gradfit.errors import DataError
from gradfit.losses.criterion import Criterion
from gradfit.rows.base import EXTRAS, Check, Claim, Columns, Evaluation, Subset
from gradfit.rows.checks import refuse_non_finite
from gradfit.rows.dense import DenseRows
from gradfit.rows.kernels import compressed
from gradfit.rows.kernels.source import COMPRESSED

# Up to this many columns, or from this share of entries, dense tiles are the quicker.
NARROW, FILLED = 100, 0.12
# The most columns for which a p × p matrix is formed.
MOST_GRAM_COLUMNS = 10_001
# Under this n·p, the dense kernel in twice the precision is quick enough.
PRECISE_VALUES = 10_000_000
# A combination of columns that cancels by more than this is summed row by row.
CANCELLATION = 1e3


def canonical(X: Any) -> Any:
    """The matrix as floats with no duplicates, copied only if it must be."""
    X = X if X.format in ("csr", "csc") else X.tocsr()
    X = (sparse.csr_array if X.format == "csr" else sparse.csc_array)(X)
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float64)
    if not X.has_canonical_format:
        X = X.astype(np.float64, copy=True)
        X.sum_duplicates()
    return X


def gram_of(X: Any, factors: Floats) -> Floats:
    """X'FX for a CSR matrix."""
    if (p := X.shape[1]) > MOST_GRAM_COLUMNS:
        raise DataError(
            f"This fit needs a matrix of {p:,} × {p:,}, and the limit is {MOST_GRAM_COLUMNS - 1:,} "
            "columns. With more, use a penalty, such as alpha='cv'."
        )
    out = np.zeros((p, p))
    compressed.gram(X.indptr, X.indices, X.data, np.ascontiguousarray(factors), np.arange(p), out)
    return out


@dataclass(frozen=True)
class SparseSubset(Subset):
    """A subset whose table has only the extras."""

    matrix: Any

    @property
    def X(self) -> Any:
        return self.matrix


class SparseRows(DenseRows):
    def __init__(self, X: Any, y: Floats, weights: Floats | None = None, **options: Any) -> None:
        self._given = canonical(X)
        self._shared: dict[str, Any] = {}  # Other forms of X, made once for all the views.
        super().__init__(self._given, y, weights, **options)
        self._first_centres, p = self.centres, self._source.p
        self._by_entries = p > NARROW and self._given.nnz < FILLED * self.n * p

    @property
    def is_sparse(self) -> bool:
        return self._by_entries and not len(self._source.lines)

    def _medians(self, X: Any, few: Indices) -> Floats:
        rows, centres = X[few].tocsc(), np.zeros(X.shape[1])
        filled = np.flatnonzero(2 * np.diff(rows.indptr) > len(few))
        centres[filled] = super()._medians(rows[:, filled].toarray(), np.arange(len(few)))
        return centres

    def _layout(self, X: Any) -> tuple[int, int, int, int, Indices]:
        return 0, X.dtype.itemsize, COMPRESSED, 0, np.empty(0, np.int64)

    @property
    def _readable(self) -> Any:
        """The source, once there is a CSR matrix for it to point to."""
        if "csr" not in self._shared:
            X = self._given.tocsr()
            self._shared["csr"] = (
                np.ascontiguousarray(X.data),
                np.ascontiguousarray(X.indices),
                X.indptr.astype(np.int64),
            )
        data, indices, starts = self._shared["csr"]
        halves = indices.view(np.int32)
        halves.flags.writeable = False
        return self._source._replace(
            address=data.ctypes.data,
            column_step=-indices.itemsize // 4,
            offsets=starts,
            indices=halves,
        )

    @property
    def _matrix(self) -> Any:
        """X less its first centres."""
        if "centred" not in self._shared:
            centres, X = self._first_centres[self._source.ones :], self._given
            if centres.any():
                X = X - (sparse.csr_array(np.ones((self.n, 1))) @ sparse.csr_array(centres[None]))
            self._shared["centred"] = X
        return self._shared["centred"]

    @property
    def _design(self) -> Any:
        """The same in CSR, with the column of ones."""
        if "design" not in self._shared:
            parts = [sparse.csr_array(np.ones((self.n, self._source.ones))), self._matrix.tocsr()]
            self._shared["design"] = sparse.hstack(parts, format="csr", dtype=np.float64)
        return self._shared["design"]

    @property
    def _shift(self) -> Floats:
        """What the present centres take off `_matrix`."""
        source = self._source
        return source.centres[0, : source.p] - self._first_centres[source.ones :]

    @property
    def _y(self) -> Floats:
        return self._source.y - self._source.y_centre

    @property
    def _row_weights(self) -> Floats:
        return np.ones(self.n) if self._weights is None else self._weights

    def _fitted(self, coef: Floats) -> Floats:
        ones, X = self._source.ones, self._matrix
        slopes, used = coef[ones:], np.flatnonzero(coef[ones:])
        few = X.format == "csc" and 4 * len(used) < len(slopes)
        values = X[:, used] @ slopes[used] if few else X @ slopes
        return values + (ones * coef[0] - self._shift @ slopes)

    def _sums(self, factors: Floats) -> Floats:
        total = factors.sum()
        return np.append([total][: self._source.ones], factors @ self._matrix - total * self._shift)

    def _residuals(self, coef: Floats) -> Floats:
        return np.where(self._row_weights > 0, self._y - self._fitted(coef), 0)

    def refuse_non_finite(self) -> None:
        X = self._given
        if len(bad := np.flatnonzero(~np.isfinite(X.data))):
            lines = X.indptr.searchsorted(bad, "right") - 1
            row = int((lines if X.format == "csr" else X.indices[bad]).min())
            refuse_non_finite(X[[row]].toarray(), None, self.names, self.first + row)
        refuse_non_finite(np.empty((0, 0)), self._source.y, None, self.first)

    def gram(self, coef: Floats | None = None) -> Floats:
        lines = self._source.lines
        if not self._by_entries:
            return super().gram(coef)
        self._passes[0] += 1
        factors = self._row_weights
        if coef is not None:
            line = np.append(-coef, 1) @ lines if len(lines) else np.append(-coef, 1)
            factors = (factors * self._along(line)) ** 2
        gram = self._gram(factors)
        if not len(lines):
            return gram
        products = lines @ gram
        squares = np.einsum("ij,ij->i", products, lines)
        cancelled = np.flatnonzero(
            CANCELLATION**2 * squares < (np.abs(lines) @ np.sqrt(gram.diagonal())) ** 2
        )
        for k in cancelled:
            values = self._along(lines[k])
            scaled = factors * values
            products[k], squares[k] = (
                np.append(self._sums(scaled), scaled @ self._y),
                scaled @ values,
            )
        gram = products @ lines.T
        gram[:, cancelled] = gram[cancelled].T
        gram[cancelled, cancelled] = squares[cancelled]
        return gram

    def _along(self, line: Floats) -> Floats:
        return self._fitted(line[:-1]) + line[-1] * self._y

    def _gram(self, factors: Floats) -> Floats:
        ones, y = self._source.ones, self._y
        inner = gram_of(self._design, factors)
        if (shift := self._shift).any():
            sums = factors @ self._design
            shift = np.append([0.0][:ones], shift)
            cross = np.outer(sums - factors.sum() / 2 * shift, shift)
            inner -= cross + cross.T
        gram = np.empty((len(inner) + 1, len(inner) + 1))
        gram[:-1, :-1] = inner
        gram[-1] = gram[:, -1] = np.append(self._sums(factors * y), factors @ y**2)
        return gram

    def chosen(self, columns: Indices) -> DenseRows:
        ones = self._source.ones
        rows: Any = self._like(SparseRows, self._given[:, columns[ones:] - ones], columns)
        rows._first_centres = self._first_centres[columns]
        return rows

    def columns(self) -> Columns:
        if not self.is_sparse or self._shift.any():
            return super().columns()
        self._passes[0] += 1
        X, weights, y = self._matrix, self._row_weights, self._y
        inner = compressed.columns(
            X.indptr, X.indices, X.data, X.format == "csr", X.shape[1], np.array(weights)
        )
        first = np.array([[self.total_weight, self.total_weight, 1]])[: self._source.ones]
        last = [weights @ y, weights @ y**2, np.abs(y).max(where=weights > 0, initial=0)]
        sums, squares, largest = np.vstack([first, inner, last]).T
        return Columns(sums / self.total_weight, squares / self.total_weight, largest)

    def sample(self, count: int, seed: int) -> Subset:
        if not self.is_sparse or self._shift.any():
            return super().sample(count, seed)
        picks = self._spread_evenly(count, np.random.default_rng(seed))
        table = np.zeros((len(picks), EXTRAS))
        subset = SparseSubset(table, self._design if len(picks) == self.n else self._design[picks])
        subset.y[:], subset.weights[:], table[:, 3] = (
            self._y[picks],
            self._row_weights[picks],
            picks,
        )
        return subset

    def precise_pull(self, coef: Floats) -> tuple[Floats, float]:
        """For a large wide matrix it is only in working precision, on the centred columns."""
        if not self.is_sparse or self.n * self.width < PRECISE_VALUES:
            return super().precise_pull(coef)
        self._passes[0] += 1
        residuals = self._residuals(self.centred(coef))
        pull = self._sums(self._row_weights * residuals)
        return pull + self.centres * pull[0], float(self._row_weights @ residuals**2)

    def check(self, claims: Sequence[Claim]) -> list[Check]:
        weights = self._row_weights
        if not self.is_sparse or any(
            len(one.positions) < np.count_nonzero(weights) for one in claims
        ):
            return super().check(claims)
        self._passes[0] += 1
        checks, nothing = [], Subset(np.empty((0, self.width + EXTRAS)))
        for claim in claims:  # Every row has its dual, so none can have crossed.
            duals, residuals, y = np.zeros(self.n), self._residuals(claim.coef), self._source.y
            duals[claim.positions - self.first] = claim.duals
            slopes, zero = (claim.quantile - (values <= 0) for values in (residuals, y))
            sums = weights @ np.column_stack(
                [slopes * residuals, (slopes - duals) * residuals, zero * y]
            )
            checks.append(Check(0, nothing, self._sums(weights * duals), *sums.tolist()))
        return checks

    def evaluate(self, criterion: Criterion, coef: Floats, other: Criterion) -> Evaluation:
        if not self.is_sparse:
            return super().evaluate(criterion, coef, other)
        self._passes[0] += 1
        residuals, shares = self._residuals(coef), self._row_weights / self.total_weight
        factors, value = shares * criterion.slopes(residuals), shares @ criterion.values(residuals)
        second = value if other == criterion else shares @ other.values(residuals)
        return Evaluation(
            float(value), float(second), self._sums(factors), float(factors @ residuals)
        )

    def survey(self, criterion: Criterion, planes: Floats, pulls: bool) -> tuple[Floats, Floats]:
        if not self.is_sparse:
            return super().survey(criterion, planes, pulls)
        if pulls:
            points = [self.evaluate(criterion, coef, criterion) for coef in planes]
            return np.array([one.value for one in points]), np.array([one.pull for one in points])
        losses = [self._row_weights @ criterion.values(self._residuals(coef)) for coef in planes]
        return np.array(losses) / self.total_weight, np.empty((len(planes), 0))

    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        if not self.is_sparse:
            return super().curvature(criterion, coef, span)
        self._passes[0] += 1
        residuals = self._residuals(coef)
        rises = np.maximum(
            criterion.slopes(residuals + span) - criterion.slopes(residuals - span), 0
        )
        return self._gram(self._row_weights * rises / (2 * span * self.total_weight))[:-1, :-1]
