"""What exact quantile regression asks of a pass over the rows, and the answers that it gets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np

from gradfit.rows.kernels.aggregate import merge
from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats, Indices

# A block may return this many times its share of a query's limit. Sorted rows crowd into a few
# blocks, which then have to be asked again.
BLOCK_SHARE = 2

type Query = BandQuery | DualCheck
type Answer = BandResult | DualResult


class Bandwidth(NamedTuple):
    """A row of uncertainty u has the bandwidth max(constant + linear·u, min(quadratic·u², cap))."""

    constant: float
    linear: float
    quadratic: float
    cap: float
    guard: float  # A row beyond its bandwidth is still kept up to a residual of guard·u².


@dataclass(frozen=True)
class Band:
    """The rows whose residual `y + jitter × noise − x·coef` is within their bandwidth of zero."""

    coef: Floats
    probes: Floats  # A row's uncertainty is ‖probes @ x‖.
    bandwidth: Bandwidth
    jitter: float
    open_side: float = 0.0  # With 1 the band takes in all rows above it, and with -1 all below.

    @classmethod
    def empty(cls, coef: Floats) -> Self:
        return cls(coef, np.empty((0, len(coef))), Bandwidth(0.0, 0.0, 0.0, 0.0, 0.0), 0.0)


class BandQuery(NamedTuple):
    """A request for the smoothed gradient, and for up to about `limit` of the rows in a band."""

    band: Band
    quantile: float
    limit: int

    def for_block(self, first: int, n: int, limit: int) -> BandQuery:
        return self._replace(limit=limit)


@dataclass(frozen=True)
class BandResult:
    """The rows in a band, and the gradient of the pinball loss smoothed over that band."""

    count: int  # This many rows with weight are in the band.
    near: Subset  # These are all of them, unless they were too many to keep.
    neg_gradient: Floats  # This is the sum of weight × slope × x over all the rows.


class DualCheck(NamedTuple):
    """A request to test `coef` against a dual solution.

    The rows at `positions`, which ascend, have `duals` in [quantile − 1, quantile]. Any other row
    has the pinball slope of its residual at the band's coefficients. It has crossed if its
    residual at `coef` has the other sign, by more than `slack`.
    """

    band: Band
    quantile: float
    limit: int
    coef: Floats
    positions: Indices
    duals: Floats
    slack: float

    def for_block(self, first: int, n: int, limit: int) -> DualCheck:
        """Return the request with only the duals of the `n` rows from position `first` on."""
        inside = slice(*self.positions.searchsorted([first, first + n]))
        return self._replace(
            limit=limit, positions=self.positions[inside], duals=self.duals[inside]
        )


@dataclass(frozen=True)
class DualResult:
    """A dual solution d held against a primal one, over all the rows."""

    count: int  # This many rows have crossed.
    crossed: Subset  # These are all of them, unless they were too many to keep.
    imbalance: Floats  # This is X'Wd, which is zero for a feasible dual solution.
    loss: float
    gap: float  # This is the loss less d'Wr.
    zero_loss: float  # This is the loss of predicting zero.


class AggregateQuery(NamedTuple):
    """A request to sum the rows that are on the same sides of some hyperplanes."""

    # Each row combines the columns and y, and the last one gives the residuals.
    transform: Floats
    # Each row has the number of a combination, two thresholds for its value, and the amount that
    # passing either threshold adds to a key.
    thresholds: Floats
    quantile: float
    limit: int  # If a block has more keys than this, some of them share a sum.


class Aggregates(NamedTuple):
    """A table with a row for each key, and the summed losses."""

    table: Floats
    loss: float
    zero_loss: float

    @classmethod
    def joined(cls, *parts: tuple[Floats, float, float]) -> Self:
        tables, losses, zero_losses = zip(*parts, strict=True)
        table = np.concatenate(tables) if len(tables) > 1 else tables[0]
        return cls(
            table[: merge(table)] if len(tables) > 1 else table, sum(losses), sum(zero_losses)
        )

    @property
    def weights(self) -> Floats:
        return self.table[:, 1]

    @property
    def sums(self) -> Floats:
        """The weighted sums of the columns, and then of the residuals."""
        return self.table[:, 2:]


def added[Sum](first: Sum, second: Sum) -> Sum:
    """Add two tuples place by place, or anything else by `+`."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return cast(Sum, tuple(map(added, first, second, strict=True)))
    return first + second  # type: ignore[operator]


def share_of(limit: int, block_rows: int, all_rows: int) -> int:
    return math.ceil(min(BLOCK_SHARE * block_rows / all_rows, 1) * limit)


def answer_up_to[Q: (BandQuery, DualCheck), A: Answer](
    ask: Callable[[Sequence[Q]], list[A]], queries: Sequence[Q], limits: Sequence[int]
) -> list[A]:
    """Answer the queries, and repeat with a higher limit any that found more rows than it kept."""
    answers = ask(queries)
    for k, (query, limit) in enumerate(zip(queries, limits, strict=True)):
        if query.limit < (wanted := min(answers[k].count, limit)):
            (answers[k],) = ask([query._replace(limit=wanted)])
    return answers
