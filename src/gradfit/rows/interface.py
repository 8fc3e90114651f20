"""What a solver may ask of the data, whatever the storage.

Every operation is a map over blocks of rows, followed by a sum or a concatenation. None leaves
state behind, so a block can be read again from a file, or on another worker, at any time.

A solver sees `width` columns: a column of ones if there is an intercept, then the columns of X.
X and y have had `centres` and `y_centre` subtracted, and coefficients refer to those columns.

A row may have a frequency, which is the number of identical observations that it stands for. Its
weight is then the sum of theirs, which is all that an optimum depends on. Only what depends on the
size of the sample, as standard errors do, asks for `observations` and for the frequencies.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
lazy from scipy import sparse

from gradfit.errors import DataError
from gradfit.losses.function import LossFunction
from gradfit.rows.checks import name_in_X
from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    BandQuery,
    BandResult,
    DualCheck,
    DualResult,
    added,
    answer_up_to,
    share_of,
)
from gradfit.rows.scheduler import Scheduler
from gradfit.rows.stretch import Stretch
from gradfit.rows.subset import EXTRA_COLUMNS, Subset
from gradfit.runtime.arrays import Floats, Indices
lazy from gradfit.rows.coded_block import CodedBlock
lazy from gradfit.rows.epochs import EpochResult, EpochSettings
lazy from gradfit.runtime.blocks.budget import HELD_SHARE, PROCESS

type WeightRule = Callable[[Floats, Indices, Floats | None], Floats]


class Traits(NamedTuple):
    """The costs that differ between kinds of rows."""

    # The rows are dense and in this process's memory, so a copy is cheap.
    in_memory: bool = False
    # A pass costs so much that arithmetic should be spent to save one.
    pass_is_costly: bool = False
    # A pass takes only this share of the time that this process would need for it.
    pass_share: float = 1.0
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
        """Return the same matrix as `Rows.gram`."""

    def hessian_root(
        self, loss: LossFunction, coef: Floats, span: float, columns: Indices
    ) -> sparse.csc_array:
        """Return a matrix M for which M'M is these columns' part of `Rows.hessian`."""


class Rows(Protocol):
    """Weighted rows of a design and its target."""

    n: int
    observations: int  # This is the sum of the frequencies, or n if there are none.
    has_frequencies: bool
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
    def traits(self) -> Traits: ...

    @property
    def entries(self) -> SparseEntries | None:
        return None

    @property
    def total_weight(self) -> float: ...

    @property
    def least_weight(self) -> float:
        """The smallest weight above zero."""

    # The next nine return views of the same rows.

    def for_bands(self) -> Rows:
        """Return the rows in the form that suits an exact quantile, which copies only a few."""
        return self

    def transformed(self, transform: Floats, offset: Floats | None = None) -> Rows:
        """Return the rows with the columns `transform @ x` and the target `y − offset @ x`.

        Both are computed afresh, and to the same bits, in every pass.
        """

    def recentred(self, centres: Floats, y_centre: float) -> Rows:
        """Return the rows with other centres. Transformed rows cannot be recentred."""

    def clipped(self, limit: float) -> Rows:
        """Return the rows with y kept within `limit` of its centre."""

    def with_residuals(self, coef: Floats) -> Rows:
        """Return the rows with the residuals of `coef`, for *uncentred* X and y, as their target.

        The residuals are computed as if in twice the precision, and their centre is zero.
        """

    def with_target(self, column: int) -> Rows:
        """Return the rows with one of their columns, which stays among them, as their target.

        The rows must have no transform.
        """

    def reweighted(self, rule: WeightRule) -> Rows:
        """Return the rows with the weights `rule(weights, units, frequencies)`.

        The rule must act row by row. A row's unit is its first label, or else its position.
        """

    def select_rows(self, positions: Indices) -> Rows:
        """Return the rows, of which only those at these ascending positions keep their weight."""

    def select_columns(self, columns: Indices) -> Rows:
        """Return the rows with only these columns, which start with any intercept."""

    # The next nine hand over the rows themselves.

    def materialise(self) -> Subset:
        """Copy all the rows that have weight, or raise a `DataError` if they do not fit."""

    def sample(self, count: int, seed: int, reuse: bool = False) -> Subset:
        """`count` random rows that have weight, in order, or all of them if there are no more.

        With `reuse`, a sample of another size may be returned if that saves a costly pass. Its
        positions, labels and frequencies then mean nothing.
        """

    def sample_targets(self) -> Floats:
        """Centred values of y from all over the rows, which are usually found without a pass."""

    def frequencies_at(self, positions: Indices) -> Floats | None:
        """Return any frequencies of the rows at these positions."""

    def counted(self, near: Subset) -> Subset:
        """Give the rows of a band or of a dual check their frequencies."""
        if not self.has_frequencies:
            return near
        return replace(near, frequencies=self.frequencies_at(near.positions))

    def map_stretches[Result](
        self, work: Callable[[Stretch], Result], least: int = 0
    ) -> Iterator[Result]:
        """Yield `work` of each block of consecutive rows, in order.

        A block has at `least` so many rows, unless it ends a partition.
        """

    def map_blocks[Result](self, work: Callable[[Subset], Result]) -> Iterator[Result]:
        """Do the same on a dense copy of each block."""
        return self.map_stretches(lambda stretch: work(stretch.copied()))

    def sum_partitions[Sum](self, work: Callable[[Rows], Sum]) -> Sum:
        """Sum `work` over the partitions, each of which is in memory where it is run."""

    def sum_coded[Sum](self, work: Callable[[CodedBlock], Sum]) -> Sum:
        """Do the same on each partition's entries. The rows must have no transform."""
        return self.sum_partitions(lambda partition: partition.sum_coded(work))

    # Each of the rest is one pass.

    def gram(self, coef: Floats | None = None) -> Floats:
        """Return the weighted Gram matrix of the columns, with y last.

        With `coef`, a row counts by the square of its weight times its residual instead.
        Any value that is not finite shows on the diagonal, so no other pass checks the input.
        """

    def column_stats(self) -> ColumnStats:
        """Return a summary of each column, at a cost of n·p rather than the Gram matrix's n·p²."""

    def evaluate(self, loss: LossFunction, coef: Floats, other: LossFunction) -> Evaluation:
        """Return the means of two losses, and the negative gradient of the first."""

    def evaluate_many(
        self, loss: LossFunction, coefs: Floats, gradients: bool
    ) -> tuple[Floats, Floats]:
        """Return the mean loss at each row of `coefs`, and the negative gradients if they are
        wanted.
        """

    def hessian(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        """Return the Hessian of the mean loss, from how each row's slope rises over ± `span`."""

    def precise_score(self, coef: Floats) -> tuple[Floats, float]:
        """Return X'Wr and r'Wr for *uncentred* X and y, as if computed in twice the precision."""

    def query_bands(self, queries: Sequence[BandQuery]) -> list[BandResult]:
        """Return the answer to each query. Bands that share one `probes` array cost less."""

    def check_duals(self, checks: Sequence[DualCheck]) -> list[DualResult]:
        """Return the result of holding each dual solution against all the rows."""

    def aggregate(self, query: AggregateQuery) -> Aggregates:
        """Return the sums of the rows that have weight, grouped by their keys."""

    def run_epoch(self, loss: LossFunction, coef: Floats, settings: EpochSettings) -> EpochResult:
        """Descend from `coef` through all the rows once, in a random order."""

    def refuse_non_finite(self) -> None:
        """Raise a `DataError` that names the first NaN or infinity, if there is one."""


def require_memory(rows: Rows, count: int) -> None:
    """Raise a `DataError` unless `count` rows may be held."""
    if count > rows.traits.max_rows_held:
        size = 8 * count * (rows.width + EXTRA_COLUMNS) / HELD_SHARE + PROCESS
        raise DataError(
            f"This fit must hold {count:,} rows of {rows.width:,} columns at once, which needs "
            f"more memory than it may use. Raise memory to {math.ceil(size / 1e9)}GB or more."
        )


def uncentre_coef(rows: Rows, coef: Floats) -> Floats:
    """Convert one vector of coefficients, or several, to X and y as the user gave them."""
    raw = coef.copy()
    if rows.has_intercept:
        raw.T[0] += rows.y_centre - np.add.reduce(coef * rows.centres, -1)
    return raw


def centre_coef(rows: Rows, raw: Floats) -> Floats:
    """Apply the inverse of `uncentre_coef`."""
    coef = np.array(raw, np.float64)
    if rows.has_intercept:
        coef.T[0] -= rows.y_centre - np.add.reduce(coef * rows.centres, -1)
    return coef


def mean_loss(rows: Rows, loss: LossFunction, raw: Floats) -> float:
    """Return the mean loss of coefficients for X and y as the user gave them."""
    return rows.evaluate(loss, centre_coef(rows, raw), loss).loss


def column_name(rows: Rows, column: int) -> str:
    """Return what the user calls a column. The one after the last is y."""
    return "y" if column == rows.width else name_in_X(column - rows.has_intercept, rows.names)


def cluster_count(rows: Rows) -> int | None:
    """Return the number of levels in the first label column, if there is one."""
    return rows.label_counts[0] if rows.label_counts else None


def target_only(rows: Rows) -> Rows:
    """Return the same rows without the columns of X."""
    bare = rows.select_columns(np.arange(int(rows.has_intercept)))
    if not rows.traits.pass_is_costly:
        bare.scheduler = Scheduler()  # Reading y from memory does not count as a pass.
    return bare


def sum_over_blocks[Sum](rows: Rows, work: Callable[[Subset], Sum]) -> Sum:
    """Return the sum of `work` over dense blocks of the rows, for a sum that has no kernel."""
    return rows.sum_partitions(lambda partition: reduce(added, partition.map_blocks(work)))


class BandVisitor(Protocol):
    def __call__[Sum](self, works: Mapping[int, Callable[[Subset], Sum]]) -> dict[int, Sum | None]:
        """Run each work on the rows in the band with that index, or give None if they overflowed.

        A work may be given one partition's rows at a time, so its results must add up.
        """


def band_visitor(rows: Rows, queries: Sequence[BandQuery]) -> BandVisitor:
    """Return a way to work on the rows in some bands more than once, which holds them only if it
    may.
    """
    n, traits = rows.n, rows.traits

    def visit_held[Sum](works: Mapping[int, Callable[[Subset], Sum]]) -> dict[int, Sum | None]:
        return {
            k: work(rows.counted(held[k].near)) if len(held[k].near) == held[k].count else None
            for k, work in works.items()
        }

    def visit_by_pass[Sum](works: Mapping[int, Callable[[Subset], Sum]]) -> dict[int, Sum | None]:
        def visit(part: Rows) -> tuple[Sum, ...]:
            some = [queries[k]._replace(limit=share_of(queries[k].limit, part.n, n)) for k in works]
            bands = answer_up_to(part.query_bands, some, [part.n] * len(some))
            pairs = zip(works.values(), bands, strict=True)
            return tuple(work(part.counted(band.near)) for work, band in pairs)

        return dict(zip(works, rows.sum_partitions(visit), strict=True))

    if traits.is_remote or sum(query.limit / 2 for query in queries) > traits.max_rows_held:
        rows.scheduler.prefetched.clear()
        return visit_by_pass
    held = rows.query_bands(queries)
    return visit_held
