"""Rows of a SciPy CSR or CSC matrix.

The dense kernels can read such rows a tile at a time, at a cost of p for each row. That serves a
narrow matrix as it is. For a wide one, the operations that solvers repeat are done on the entries.
A column's centre is its median or zero, so only columns that are mostly filled are ever shifted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gradfit.errors import DataError
from gradfit.losses.criterion import SQUARED, Criterion
from gradfit.rows.base import EXTRAS, Check, Claim, Columns, Evaluation, Stride, Subset, Travel
from gradfit.rows.checks import refuse_non_finite
from gradfit.rows.dense import DenseRows
from gradfit.rows.kernels import compressed
from gradfit.rows.kernels.source import COMPRESSED
from gradfit.rows.sparse_epoch import can_wait, run_lazy_epoch
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_blocks

# Up to this many columns, or from this share of entries, dense tiles are the quicker.
NARROW, FILLED = 100, 0.12
# The most columns for which a p × p matrix is formed.
MOST_GRAM_COLUMNS = 10_001
# Under this n·p, the dense kernel in twice the precision is quick enough.
PRECISE_VALUES = 10_000_000
# A combination of columns that cancels by more than this is summed row by row.
CANCELLATION = 1e3
# A wide matrix's column keeps a centre of zero up to this many median deviations from its median.
OFF_CENTRE = 5
# The most entries in a usual row for which a sparse Gram matrix is worth forming.
SHORT_ROW = 40
# Columns with this share of a CSR matrix's entries are worth a CSC copy of it all.
WORTH_TURNING = 0.1
# Residuals that a survey holds at once.
SURVEY_VALUES = 1_000_000
# The dense values that cost as much to read as an entry, and a block's least entries for each sum.
ENTRY_COST, SUMS_EACH = 2, 8
# Precise sums are exact for whole numbers of up to this many bits. More leave the factors fewer.
ENTRY_BITS = 10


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


def product(X: Any, vector: Floats, n_jobs: int | None, transposed: bool = False) -> Floats:
    """`X @ vector` or `vector @ X`, in blocks of the matrix's rows or columns."""
    vector, size = np.require(vector, np.float64, ["C", "W"]), X.shape[transposed]
    lines, across = len(X.indptr) - 1, (X.format == "csr") != transposed

    def work(start: int, stop: int) -> Floats:
        some = X.indptr[start : stop + 1], X.indices, X.data
        if across:
            return compressed.gather(*some, vector)
        return compressed.scatter(*some, vector[start:stop], size)

    # A block that has sums of its own must be worth adding them.
    least = 1 if across else SUMS_EACH * size * lines // max(X.nnz, 1) + 1
    parts = map_blocks(work, lines, ENTRY_COST * X.nnz / max(lines, 1), n_jobs, least)
    return np.concatenate(parts) if across else sum(parts[1:], parts[0])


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
        n, p = X.shape
        self._by_entries = p > NARROW and self._given.nnz < FILLED * n * p
        super().__init__(self._given, y, weights, **options)
        self._first_centres = self.centres

    @property
    def is_sparse(self) -> bool:
        return self._by_entries and not len(self._source.lines)

    @property
    def lends_entries(self) -> bool:
        return self.is_sparse and not self._shift.any()

    @property
    def has_sparse_gram(self) -> bool:
        if not self.lends_entries or self._given.nnz > SHORT_ROW * self.n:
            return False
        X = self._by_rows
        filled = np.bincount(X.indices, minlength=X.shape[1]) > FILLED * self.n
        others = np.diff(np.append(0, np.cumsum(~filled[X.indices]))[X.indptr]).astype(float)
        return bool(others @ (others - 1) + 2 * (filled.sum() + 2) * self.width < X.nnz + self.n)

    def _medians(self, X: Any, few: Indices) -> Floats:
        rows, centres = X[few].tocsc(), np.zeros(X.shape[1])
        filled = np.flatnonzero(2 * np.diff(rows.indptr) > len(few))
        values, every = rows[:, filled].toarray(), np.arange(len(few))
        medians = super()._medians(values, every)
        if self._by_entries:  # A centre costs a copy of the matrix.
            medians *= np.abs(medians) > OFF_CENTRE * super()._medians(abs(values - medians), every)
        centres[filled] = medians
        return centres

    def _layout(self, X: Any) -> tuple[int, int, int, int, Indices]:
        return 0, X.dtype.itemsize, COMPRESSED, 0, np.empty(0, np.int64)

    @property
    def _given_by_rows(self) -> Any:
        if "given by rows" not in self._shared:
            self._shared["given by rows"] = self._given.tocsr()
        return self._shared["given by rows"]

    @property
    def _readable(self) -> Any:
        """The source, once there is a CSR matrix for it to point to."""
        if "csr" not in self._shared:
            X = self._given_by_rows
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
    def _by_rows(self) -> Any:
        if "by rows" not in self._shared:
            X = self._matrix
            self._shared["by rows"] = self._given_by_rows if X is self._given else X.tocsr()
        return self._shared["by rows"]

    @property
    def _design(self) -> Any:
        """The same in CSR, with the column of ones."""
        if "design" not in self._shared:
            parts = [sparse.csr_array(np.ones((self.n, self._source.ones))), self._by_rows]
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
        slopes = coef[ones:]
        return product(X, slopes, self.n_jobs) + (ones * coef[0] - self._shift @ slopes)

    def _sums(self, factors: Floats) -> Floats:
        total, sums = factors.sum(), product(self._matrix, factors, self.n_jobs, transposed=True)
        return np.append([total][: self._source.ones], sums - total * self._shift)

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

    def sparse_gram(self) -> Any:
        self._passes[0] += 1
        X, weights, y = self._weighty()
        scaled = X.T.tocsr().astype(np.float64, copy=False)
        scaled.data = scaled.data * weights[scaled.indices]
        ends = np.column_stack([np.ones(len(y)), y])
        sides, corners = scaled @ ends, ends.T * weights @ ends
        blocks = [
            [corners[:1, :1], sides.T[:1], corners[:1, 1:]],
            [sides[:, :1], scaled @ X, sides[:, 1:]],
            [corners[1:, :1], sides.T[1:], corners[1:, 1:]],
        ]
        first = 1 - self._source.ones
        kept = [[sparse.coo_array(one) for one in line[first:]] for line in blocks[first:]]
        return sparse.csc_array(sparse.bmat(kept, format="csc"))

    def _weighty(self) -> tuple[Any, Floats, Floats]:
        """`_matrix` in CSR, the weights and y, for the rows that have weight."""
        X, weights, y = self._by_rows, self._row_weights, self._y
        used = np.flatnonzero(weights)
        return (X, weights, y) if len(used) == self.n else (X[used], weights[used], y[used])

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
            checks.append(Check(0, nothing, self._precise_sums(weights * duals), *sums.tolist()))
        return checks

    def _precise_sums(self, factors: Floats) -> Floats:
        """As `_sums`, but the leading digits of the factors add up exactly in an indicator column.

        A rare base level's sum is the intercept's less all the other levels', and so would get the
        rounding of them all.
        """
        unit = np.spacing(4 * np.abs(factors).sum()) * 2**ENTRY_BITS
        leading = np.round(factors / unit) * unit
        return self._sums(leading) + self._sums(factors - leading)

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
        (X, weights, y), ones = self._weighty(), self._source.ones
        losses = []
        for some in np.array_split(planes, -(-len(planes) // max(SURVEY_VALUES // len(y), 1))):
            levels = ones * some[:, 0] - some[:, ones:] @ self._shift
            residuals = y[:, None] - levels - X @ some[:, ones:].T
            losses.append(weights @ criterion.values(residuals.ravel()).reshape(len(y), -1))
        return np.concatenate(losses) / self.total_weight, np.empty((len(planes), 0))

    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        if not self.is_sparse:
            return super().curvature(criterion, coef, span)
        self._passes[0] += 1
        return self._gram(self._bends(criterion, coef, span))[:-1, :-1]

    def curvature_root(
        self, criterion: Criterion, coef: Floats, span: float, columns: Indices
    ) -> Any:
        ones, roots = self._source.ones, np.sqrt(self._bends(criterion, coef, span))
        X, own = self._shared.get("by columns", self._matrix), columns - ones
        if X.format == "csr":
            few = self._entries_in(own[ones:]) < WORTH_TURNING * X.nnz
            if few:
                X, own = X[:, own[ones:]].tocsc(), np.arange(len(own)) - ones
            else:
                X = self._shared["by columns"] = X.tocsc()
        room = int(np.diff(X.indptr)[own[ones:]].sum()) + ones * self.n + 1
        kind = np.int32 if room < 2**31 else np.int64
        starts, places, values = np.zeros(len(own) + 1, kind), np.empty(room, kind), np.empty(room)
        compressed.scaled_columns(X.indptr, X.indices, X.data, own, roots, (starts, places, values))
        return sparse.csc_array((values, places, starts), shape=(self.n, len(own)))

    def _entries_in(self, columns: Indices) -> float:
        """Roughly, for a CSR matrix."""
        some = self._matrix.indices[:: max(self._matrix.nnz // 1000, 1)]
        return float(np.isin(some, columns).sum() * self._matrix.nnz / max(len(some), 1))

    def epoch(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        # Rows that are read as they were given have no shift, whatever their first centres were.
        raw = not self.centres.any()
        shift = np.append([0.0][: self._source.ones], self._shift * (not raw))
        if not self.is_sparse or not can_wait(stride, shift):
            return super().epoch(criterion, coef, stride)
        self._passes[0] += 1
        weights = self._row_weights / (stride.mean_weight or self.total_weight / self.n)
        anchored = stride.anchor is not None
        slopes = criterion.slopes(self._residuals(coef)) if anchored else np.zeros(self.n)
        X = self._given_by_rows if raw else self._by_rows
        return run_lazy_epoch(X, shift, (self._y, weights, slopes), criterion, coef, stride)

    def _bends(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        """Each row's factor in the curvature."""
        if criterion.kind == SQUARED:
            return self._row_weights * (2 * criterion.factor / self.total_weight)
        residuals = self._residuals(coef)
        rises = np.maximum(
            criterion.slopes(residuals + span) - criterion.slopes(residuals - span), 0
        )
        return self._row_weights * rises / (2 * span * self.total_weight)
