"""What a solver may ask of the data: only things that are small beside the rows themselves.

Every operation is a map over blocks of rows and a sum or a concatenation. None leaves state
behind, so a block can be read again from a file, or on another worker, at any time.

A solver sees `width` columns: a column of ones if there is an intercept, then the columns of X.
With an intercept, X and y have had `centres` and `y_centre` subtracted. Coefficients refer to
those columns.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.losses.criterion import Criterion
from gradfit.penalty import Penalty
from gradfit.rows.checks import column_name
from gradfit.rows.kernels.pools import merged
from gradfit.runtime.arrays import Floats, Indices

EXTRAS = 7  # Columns of a `Subset`'s table after the design.
TOGETHER = 5  # Computations that share their passes.


class NoRoom(DataError):
    """More rows were asked for than may be held at once."""


@dataclass(frozen=True)
class Subset:
    """A few rows, copied into memory."""

    table: Floats

    def __len__(self) -> int:
        return len(self.table)

    @property
    def X(self) -> Floats:
        return self.table[:, :-EXTRAS]

    @property
    def y(self) -> Floats:
        return self.table[:, -7]

    @property
    def weights(self) -> Floats:
        return self.table[:, -6]

    @property
    def noise(self) -> Floats:
        """A number in (-1, 1) that stays with the row, for breaking ties."""
        return self.table[:, -5]

    @property
    def positions(self) -> Indices:
        """Where the rows came from."""
        return self.table[:, -4].astype(np.int64)

    @property
    def residuals(self) -> Floats:
        """After a split or a check: the jittered residuals at the band's plane."""
        return self.table[:, -3]

    @property
    def bandwidths(self) -> Floats:
        """After a split: how far the band reaches at each row."""
        return self.table[:, -2]

    @property
    def uncertainties(self) -> Floats:
        """After a split: the length of the band's probes at each row."""
        return self.table[:, -1]


# From work for some bands, by their places, to its result on each band's rows. Work may be given a
# block of them at a time, so its results must add up. None marks a band that had too many rows.
Visit = Callable[[Mapping[int, Callable[[Subset], Any]]], dict[int, Any]]


class Reach(NamedTuple):
    """How far a band reaches at a row whose uncertainty is u."""

    even: float
    linear: float
    square: float
    cap: float  # The row's bandwidth is max(even + linear·u, min(square·u², cap)).
    guard: float  # Beyond its bandwidth, the row is still kept up to guard·u².


@dataclass(frozen=True)
class Band:
    """The neighbourhood of a plane, for the residuals `y + jitter × noise − x·coef`."""

    coef: Floats
    probes: Floats  # A row's uncertainty is ‖probes @ x‖.
    reach: Reach
    jitter: float
    open_side: float = 0.0  # 1 takes in all rows above the plane too, and -1 all rows below.

    @classmethod
    def empty(cls, coef: Floats) -> Band:
        return cls(coef, np.empty((0, len(coef))), Reach(0.0, 0.0, 0.0, 0.0, 0.0), 0.0)


class Cut(NamedTuple):
    """A request for the smoothed gradient, and for the rows in a band up to about `limit`."""

    band: Band
    quantile: float
    limit: int


class Claim(NamedTuple):
    """A request to test `coef` against a dual solution.

    The rows at `positions`, which ascend, have `duals` in [quantile − 1, quantile]. Any other row
    has the pinball slope on its side of the band's plane, and has crossed if it is on the other
    side of `coef` by more than `slack`.
    """

    band: Band
    quantile: float
    limit: int
    coef: Floats
    positions: Indices
    duals: Floats
    slack: float


@dataclass(frozen=True)
class Split:
    """The rows in a band, and the gradient of the pinball loss smoothed over that band."""

    count: int  # Rows in the band that have weight.
    near: Subset  # All of them, or only some if there were too many to keep.
    pull: Floats  # The sum of weight × slope × x over all rows: minus the gradient.


@dataclass(frozen=True)
class Check:
    """A dual solution held against a primal one, over all rows."""

    count: int  # Collapsed rows that are on the other side of the new plane.
    crossed: Subset  # All of them, or only some if there were too many to keep.
    imbalance: Floats  # X'Wd, which is zero for a feasible dual solution.
    loss: float
    gap: float  # The loss less d'Wr.
    zero_loss: float  # The loss of predicting zero.


class Pooling(NamedTuple):
    """A request to sum the rows that are on the same sides of some fences."""

    lines: Floats  # Combinations of the columns and y. The last gives the residuals.
    fences: Floats  # Each is a line's number, two values on it, and what passing one adds to a key.
    quantile: float
    limit: int  # With more keys than this in a block, some share a pool.


class Pools(NamedTuple):
    """A row for each key, and the summed losses."""

    table: Floats
    loss: float
    zero_loss: float

    @classmethod
    def joined(cls, *parts: tuple[Floats, float, float]) -> Pools:
        tables, losses, zero_losses = zip(*parts, strict=True)
        return cls(merged(np.concatenate(tables)), sum(losses), sum(zero_losses))

    @property
    def weights(self) -> Floats:
        return self.table[:, 1]

    @property
    def sums(self) -> Floats:
        """Weighted, of the columns and then of the residuals."""
        return self.table[:, 2:]


class Evaluation(NamedTuple):
    """Weighted means at one plane."""

    value: float
    other: float  # Of a second loss.
    pull: Floats  # Minus the gradient of `value`.
    paired: float  # Of slope × residual.


class Columns(NamedTuple):
    means: Floats
    mean_squares: Floats
    largest: Floats  # In size, among the rows that have weight.


@dataclass(frozen=True)
class Stride:
    """How an epoch steps: velocity = momentum × velocity + scales @ pull, then rate × velocity.

    The pull is minus the mean gradient of a batch.
    """

    batch_size: int
    rate: float
    scales: Floats  # A symmetric matrix, or a diagonal.
    random: np.random.Generator
    momentum: float = 0.0
    velocity: Floats | None = None
    # The pull of all rows where the epoch starts. It stands in for each batch's own pull there.
    anchor: Floats | None = None
    even: bool = False  # Whether a short last batch takes a step as much shorter.
    averaged: float = 0.0  # The last share of the epoch, over which the result is averaged.
    chains: int = 1  # Descents that share out the rows, run side by side, and are averaged.
    record: int = 0  # Updates to record.
    penalty: Penalty | None = None  # Its proximal map follows each update. `scales` is a diagonal.
    # With a penalty and an anchor, a positive definite matrix that takes the place of `scales`. An
    # update d then minimises penalty − pull·d + d'·metric·d / (2 × rate).
    metric: Floats | None = None
    mean_weight: float | None = None  # For one block among several: the mean weight of them all.
    lead: Floats | None = None  # The change to start from: of earlier blocks, or by momentum.


class Travel(NamedTuple):
    """What an epoch did, as changes from the coefficients that it started on."""

    change: Floats
    velocity: Floats
    updates: Floats


class Rows(ABC):
    """Weighted rows of a design and its target."""

    n: int
    width: int
    has_intercept: bool
    centres: Floats  # Zero for the column of ones.
    y_centre: float
    n_jobs: int | None
    names: Sequence[str] | None  # Of the columns of X.
    dtype: Any = np.float64  # That X is stored in.
    # Each row has a label: its cluster's number from 0, or its position if there are no clusters.
    clusters: int | None
    is_dear = False  # Whether a pass costs so much that arithmetic should be spent to save one.
    largest: Floats | None = None  # As in `columns`, if a pass has found them on its way.

    def uncentred(self, coef: Floats) -> Floats:
        """The same plane, or planes, for X and y as the user gave them."""
        raw = coef.copy()
        if self.has_intercept:
            raw[..., 0] += self.y_centre - (coef * self.centres).sum(axis=-1)
        return raw

    def centred(self, raw: Floats) -> Floats:
        """The inverse of `uncentred`."""
        coef = np.array(raw, np.float64)
        if self.has_intercept:
            coef[..., 0] -= self.y_centre - (coef * self.centres).sum(axis=-1)
        return coef

    def loss_at(self, criterion: Criterion, raw: Floats) -> float:
        """The mean loss of a plane for X and y as the user gave them."""
        return self.evaluate(criterion, self.centred(raw), criterion).value

    def name(self, column: int) -> str:
        """What the user calls a column, or y for the one after the last."""
        return "y" if column == self.width else column_name(column - self.has_intercept, self.names)

    def total(self, work: Callable[[Subset, Indices], Any]) -> Any:
        """The sum of what `scan` gives."""
        results = self.scan(work)
        return sum(results, next(results))

    def glimpse(self, count: int, seed: int) -> Subset:
        """Random rows for a first guess: a `sample`, or any that are at hand without a pass."""
        return self.sample(count, seed)

    def within(self, cuts: Sequence[Cut]) -> Visit:
        """A way to work on the rows in these bands, more than once, without having to hold them."""
        near = [own.near if len(own.near) == own.count else None for own in self.split(cuts)]
        return lambda works: {
            k: None if (rows := near[k]) is None else work(rows) for k, work in works.items()
        }

    def alongside(self, compute: Callable[[], Any]) -> AbstractContextManager[Callable[[], Any]]:
        """Gives a function for the result of `compute`, whose passes may join any others."""
        return nullcontext(compute)

    def together[Result](self, computations: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """Their results in order. A few at a time run `alongside` one another."""
        for first in range(0, len(computations), TOGETHER):
            with ExitStack() as stack:
                some = computations[first : first + TOGETHER]
                for result in [stack.enter_context(self.alongside(one)) for one in some]:
                    yield result()

    def anticipate(self, foresight: Callable[[Claim], Cut | None] | None) -> None:  # noqa: B027
        """Say which cut is likely to follow a claim, so that one pass may answer both."""

    def require_room(self, count: int) -> None:  # noqa: B027
        """Raise `NoRoom` unless so many rows may be held."""

    @property
    def room(self) -> float:
        """The most rows that a solver may hold at once."""
        return math.inf

    @property
    def is_sparse(self) -> bool:
        """Whether a dense row would be mostly zeros. If so, a sample's X is a CSR matrix."""
        return False

    @property
    def is_at_hand(self) -> bool:
        """Whether the rows are dense and in this process's memory, where a copy is cheap."""
        return not (self.is_sparse or self.is_dear) and getattr(self, "gpu", None) is None

    @property
    def lends_entries(self) -> bool:
        """Whether the rows are sparse and at hand, so that they have a `curvature_root`."""
        return False

    def curvature_root(
        self, criterion: Criterion, coef: Floats, span: float, columns: Indices
    ) -> Any:
        """A CSC matrix M for which M'M is these columns' part of `curvature`."""
        raise NotImplementedError

    @property
    def has_sparse_gram(self) -> bool:
        """Whether there is a `sparse_gram`, which is quick to form and smaller than the rows."""
        return False

    def sparse_gram(self) -> Any:
        """`gram` as a CSC matrix."""
        raise NotImplementedError

    @property
    @abstractmethod
    def passes(self) -> int:
        """How often all the rows have been read, through any view of them."""

    @property
    @abstractmethod
    def is_weighted(self) -> bool:
        """If not, every weight is 1."""

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @property
    @abstractmethod
    def least_weight(self) -> float:
        """The smallest weight above zero."""

    @abstractmethod
    def gram(self, coef: Floats | None = None) -> Floats:
        """The weighted Gram matrix of the columns, with y last.

        With `coef`, a row counts by the square of its weight times its residual instead.
        Any value that is not finite shows on its diagonal, so no other pass checks the input.
        """

    @abstractmethod
    def refuse_non_finite(self) -> None:
        """Raise a `DataError` that names the first NaN or infinity, if there is one."""

    @abstractmethod
    def combined(self, lines: Floats, offset: Floats | None = None) -> Rows:
        """The same rows with the columns `lines @ x` and the target `y − offset @ x`.

        Both are computed afresh, and to the same bits, in every pass.
        """

    @abstractmethod
    def recentred(self, centres: Floats, y_centre: float) -> Rows:
        """The same rows with other centres."""

    @abstractmethod
    def clipped(self, limit: float) -> Rows:
        """The same rows, with y kept within `limit` of its centre."""

    @abstractmethod
    def with_residuals(self, coef: Floats) -> Rows:
        """The same rows, whose target is the residuals of `coef` for *uncentred* X and y.

        They are computed as if in twice the precision, and their centre is zero.
        """

    @abstractmethod
    def some_targets(self) -> Floats:
        """Centred values of y from all over the rows, which are found without a pass."""

    @abstractmethod
    def reweighted(self, rule: Callable[[Floats, Indices], Floats]) -> Rows:
        """The same rows with the weights `rule(weights, labels)`, which must act row by row."""

    @abstractmethod
    def among(self, positions: Indices) -> Rows:
        """The same rows, where only those at these ascending positions keep their weight."""

    @abstractmethod
    def chosen(self, columns: Indices) -> Rows:
        """The same rows with only these columns, which start with the intercept if there is one."""

    @abstractmethod
    def target_only(self) -> Rows:
        """The same rows without the columns of X."""

    @abstractmethod
    def scan[Result](self, work: Callable[[Subset, Indices], Result]) -> Iterator[Result]:
        """`work(rows, labels)` for each block of consecutive rows, in order.

        This is for sums that have no kernel of their own. It costs a copy of each block.
        """

    @abstractmethod
    def columns(self) -> Columns:
        """A summary of each column, with y last, in a pass that costs n·p."""

    @abstractmethod
    def sample(self, count: int, seed: int) -> Subset:
        """`count` random rows that have weight, in order, or all of them if there are no more."""

    @abstractmethod
    def precise_pull(self, coef: Floats) -> tuple[Floats, float]:
        """X'Wr and r'Wr for *uncentred* X and y, as if computed in twice the precision."""

    @abstractmethod
    def split(self, cuts: Sequence[Cut]) -> list[Split]:
        """Answer all the cuts in one pass. Bands that have the same `probes` array cost less."""

    @abstractmethod
    def check(self, claims: Sequence[Claim]) -> list[Check]:
        """Test all the claims in one pass."""

    @abstractmethod
    def pool(self, pooling: Pooling) -> Pools:
        """Sum the rows that have weight, by their keys."""

    @abstractmethod
    def evaluate(self, criterion: Criterion, coef: Floats, other: Criterion) -> Evaluation:
        """Two losses, and the gradient of the first."""

    @abstractmethod
    def survey(self, criterion: Criterion, planes: Floats, pulls: bool) -> tuple[Floats, Floats]:
        """The mean loss at each of several planes, and if asked for its pull, in one pass."""

    @abstractmethod
    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        """The Hessian of the mean loss, from how each row's slope rises over ± `span`."""

    @abstractmethod
    def epoch(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        """Descend from `coef` through all the rows once, in a random order."""
