"""What a solver may ask of the data, whatever the storage.

Every operation is a map over blocks of rows, followed by a sum or a concatenation. None leaves
state behind, so a block can be read again from a file, or on another worker, at any time.

A solver sees `width` columns: a column of ones if there is an intercept, then the columns of X.
X and y have had `centres` and `y_centre` subtracted, and coefficients refer to those columns.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

lazy from scipy import sparse

from gradfit.losses.function import LossFunction
from gradfit.rows.epochs.settings import EpochResult, EpochSettings
from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    BandQuery,
    BandResult,
    DualCheck,
    DualResult,
)
from gradfit.rows.scheduler import Scheduler
from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats, Indices

type WeightRule = Callable[[Floats, Indices], Floats]


class Traits(NamedTuple):
    """The costs that differ between kinds of rows."""

    # The rows are dense and in this process's memory, so a copy is cheap.
    in_memory: bool = False
    # A pass costs so much that arithmetic should be spent to save one.
    pass_is_costly: bool = False
    # Filling in the zeros costs far more than a pass. Samples have their X as a CSR matrix.
    dense_is_costly: bool = False
    # Any row that is copied to this process has to cross a network.
    is_remote: bool = False
    # The calling computation may hold this many rows at once.
    max_rows_held: float = math.inf


class Evaluation(NamedTuple):
    """Weighted means over the rows at one vector of coefficients."""

    loss: float
    other_loss: float
    neg_gradient: Floats
    slope_times_residual: float


class ColumnStats(NamedTuple):
    """Weighted means and largest absolute values of each column, with y last."""

    means: Floats
    mean_squares: Floats
    largest: Floats


class SparseEntries(Protocol):
    """The sparse matrices that rows can form when their nonzero entries are in memory."""

    @property
    def gram_is_sparse(self) -> bool:
        """Whether `sparse_gram` is quick to form and smaller than the rows."""

    def sparse_gram(self) -> sparse.csc_array:
        """The same matrix as `Rows.gram`."""

    def hessian_root(
        self, loss: LossFunction, coef: Floats, span: float, columns: Indices
    ) -> sparse.csc_array:
        """A matrix M for which M'M is these columns' part of `Rows.hessian`."""


class Rows(ABC):
    """Weighted rows of a design and its target."""

    n: int
    width: int
    has_intercept: bool
    centres: Floats  # The column of ones has a centre of zero.
    y_centre: float
    names: Sequence[str] | None  # These name the columns of X.
    # A label column, such as a clustering, numbers its levels from 0. These count their levels.
    label_counts: tuple[int, ...]
    is_weighted: bool  # Every weight is 1 if this is false.
    n_jobs: int | None
    scheduler: Scheduler
    # This is `column_stats().largest`, if some other pass has found it on the way.
    known_largest: Floats | None = None

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    def entries(self) -> SparseEntries | None:
        return None

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @property
    @abstractmethod
    def least_weight(self) -> float:
        """The smallest weight above zero."""

    # These return views of the same rows.

    @abstractmethod
    def transformed(self, transform: Floats, offset: Floats | None = None) -> Rows:
        """The rows with the columns `transform @ x` and the target `y − offset @ x`.

        Both are computed afresh, and to the same bits, in every pass.
        """

    @abstractmethod
    def recentred(self, centres: Floats, y_centre: float) -> Rows:
        """The rows with other centres. Transformed rows cannot be recentred."""

    @abstractmethod
    def clipped(self, limit: float) -> Rows:
        """The rows with y kept within `limit` of its centre."""

    @abstractmethod
    def with_residuals(self, coef: Floats) -> Rows:
        """The rows with the residuals of `coef`, for *uncentred* X and y, as their target.

        The residuals are computed as if in twice the precision, and their centre is zero.
        """

    @abstractmethod
    def reweighted(self, rule: WeightRule) -> Rows:
        """The rows with the weights `rule(weights, units)`, which must act row by row.

        A row's unit is its first label, or its position if there are no labels.
        """

    @abstractmethod
    def select_rows(self, positions: Indices) -> Rows:
        """The rows, of which only those at these ascending positions keep their weight."""

    @abstractmethod
    def select_columns(self, columns: Indices) -> Rows:
        """The rows with only these columns, which start with the intercept if there is one."""

    # These hand over the rows themselves.

    @abstractmethod
    def materialise(self) -> Subset:
        """A copy of all the rows that have weight. It raises `TooManyRows` if they do not fit."""

    @abstractmethod
    def sample(self, count: int, seed: int, reuse: bool = False) -> Subset:
        """`count` random rows that have weight, in order, or all of them if there are no more.

        With `reuse`, a sample of another size may be returned if that saves a costly pass. Its
        positions and labels then mean nothing.
        """

    @abstractmethod
    def sample_targets(self) -> Floats:
        """Centred values of y from all over the rows, which are usually found without a pass."""

    @abstractmethod
    def map_blocks[Result](self, work: Callable[[Subset], Result]) -> Iterator[Result]:
        """The result of `work` on a dense copy of each block of consecutive rows, in order."""

    @abstractmethod
    def sum_partitions[Sum](self, work: Callable[[Rows], Sum]) -> Sum:
        """The sum of `work` over the partitions, each of which is in memory where it is run."""

    # Each of these is one pass.

    @abstractmethod
    def gram(self, coef: Floats | None = None) -> Floats:
        """The weighted Gram matrix of the columns, with y last.

        With `coef`, a row counts by the square of its weight times its residual instead.
        Any value that is not finite shows on the diagonal, so no other pass checks the input.
        """

    @abstractmethod
    def column_stats(self) -> ColumnStats:
        """A summary of each column, at a cost of n·p rather than the Gram matrix's n·p²."""

    @abstractmethod
    def evaluate(self, loss: LossFunction, coef: Floats, other: LossFunction) -> Evaluation:
        """The means of two losses, and the negative gradient of the first."""

    @abstractmethod
    def evaluate_many(
        self, loss: LossFunction, coefs: Floats, gradients: bool
    ) -> tuple[Floats, Floats]:
        """The mean loss at each row of `coefs`, and the negative gradients if they are wanted."""

    @abstractmethod
    def hessian(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        """The Hessian of the mean loss, from how each row's slope rises over ± `span`."""

    @abstractmethod
    def precise_score(self, coef: Floats) -> tuple[Floats, float]:
        """X'Wr and r'Wr for *uncentred* X and y, as if computed in twice the precision."""

    @abstractmethod
    def query_bands(self, queries: Sequence[BandQuery]) -> list[BandResult]:
        """The answer to each query. Bands that share one `probes` array cost less."""

    @abstractmethod
    def check_duals(self, checks: Sequence[DualCheck]) -> list[DualResult]:
        """The result of holding each dual solution against all the rows."""

    @abstractmethod
    def aggregate(self, query: AggregateQuery) -> Aggregates:
        """The sums of the rows that have weight, grouped by their keys."""

    @abstractmethod
    def run_epoch(self, loss: LossFunction, coef: Floats, settings: EpochSettings) -> EpochResult:
        """Descend from `coef` through all the rows once, in a random order."""

    @abstractmethod
    def refuse_non_finite(self) -> None:
        """Raise a `DataError` that names the first NaN or infinity, if there is one."""
