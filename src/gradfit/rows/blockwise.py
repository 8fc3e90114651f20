"""What rows that can only be read a block at a time have in common: joining answers, and epochs."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.dense import DenseRows
from gradfit.rows.epochs import EpochResult, EpochSettings
from gradfit.rows.interface import Rows
from gradfit.rows.queries import Answer, BandQuery, Query, added
from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats

# The sample that ends an epoch has at most this many values. More forget the last blocks better.
CLOSING_VALUES = 5_000_000


class Gathering:
    """The answer to one query so far.

    Past the limit it keeps every second row, then every fourth, so that all blocks count alike.
    """

    def __init__(self, query: Query, width: int) -> None:
        self.query, self._count = query, 0
        self._truncated: list[int] = []
        self._table = Subset.empty(0, width).table
        self._sums = (np.zeros(width), *[0.0] * (0 if isinstance(query, BandQuery) else 3))
        self._kept, self._step = 0, 1
        self._in_order = True

    def add(self, block: int, answer: Answer) -> None:
        count, rows, *sums = vars(answer).values()
        self._count += count
        self._sums = added(self._sums, tuple(sums))
        if len(rows) < count:
            self._truncated.append(block)
        self._keep(rows.table, count)

    @property
    def incomplete_blocks(self) -> list[int]:
        """The blocks that left out some rows, although all the rows are within the limit."""
        return self._truncated if self._count <= self.query.limit else []

    def complete(self, answer: Answer) -> None:
        """Add the rest of the rows of an incomplete block."""
        _, rows, *_ = vars(answer).values()
        held = Subset(self._table[: self._kept]).positions
        rest = rows.table[~np.isin(rows.positions, held)]
        self._keep(rest, len(rest))
        self._in_order = False

    def answer[A: Answer](self, kind: Callable[..., A]) -> A:
        rows = Subset(self._table[: self._kept])
        if not self._in_order:
            rows = Subset(rows.table[np.argsort(rows.positions)])
        return kind(self._count, rows, *self._sums)

    def _keep(self, rows: Floats, count: int) -> None:
        """Keep a fair share of `rows`, which stand for `count` rows."""
        if not len(rows):
            return
        if not len(self._table):  # Pages that are never touched cost nothing.
            self._table = np.empty((self.query.limit, rows.shape[1]))
        while self._kept + (wanted := min(count // self._step, len(rows))) > self.query.limit:
            half = self._kept // 2
            self._table[:half] = self._table[1 : self._kept : 2]
            self._kept, self._step = half, 2 * self._step
        if wanted < len(rows):
            rows = rows[np.arange(wanted) * len(rows) // max(wanted, 1)]
        self._table[self._kept : self._kept + wanted] = rows
        self._kept += wanted


def run_blockwise_epoch(
    rows: Rows,
    over_blocks: Callable[[LossFunction, Floats, EpochSettings], EpochResult],
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
) -> EpochResult:
    """Run an epoch whose result does not depend on how the rows were sorted into blocks.

    An automatic rate needs nothing more. At a given rate a descent forgets all but its latest rows,
    so the epoch ends on a fresh random sample of all the rows. The blocks' steps are shortened by
    the sample's share, and the steps still add up to those of one epoch.
    """
    settings = replace(settings, mean_weight=rows.total_weight / rows.n)
    if settings.scale_last_batch:
        return over_blocks(loss, coef, settings)
    count = max(int(min(rows.n, rows.traits.max_rows_held / 2, CLOSING_VALUES / rows.width)), 1)
    earlier = None
    if count < rows.n:
        shortened = replace(settings, rate=settings.rate * (1 - count / rows.n))
        earlier = over_blocks(loss, coef, shortened)
    sample = rows.sample(count, int(settings.random.integers(2**31)))
    closing = DenseRows(sample.X, sample.y, sample.weights)
    return in_turn([closing], loss, coef, settings, earlier)


def in_turn(
    blocks: Iterable[Rows],
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
    so_far: EpochResult | None = None,
) -> EpochResult:
    """Let each block go on from where the one before it ended."""
    seen = so_far.trail[-1][0] if so_far and so_far.trail else 0
    for block in blocks:
        if so_far is None:
            so_far = block.run_epoch(loss, coef, settings)
        else:
            change, velocity, updates, trail = so_far
            resumed = replace(
                settings,
                initial_change=change,
                velocity=velocity,
                recorded_updates=settings.recorded_updates - len(updates),
                traced=False,
            )
            result = block.run_epoch(loss, coef, resumed)
            so_far = result._replace(updates=np.vstack([updates, result.updates]), trail=trail)
        seen += block.n
        if settings.traced:
            so_far = so_far._replace(trail=[*so_far.trail, (seen, so_far.change)])
    assert so_far is not None
    return so_far


def for_one_of(count: int, settings: EpochSettings) -> EpochSettings:
    """Return the settings for one of `count` descents that share out the rows and are averaged.

    An automatic rate is set for a whole epoch's updates, so with fewer of them it rises.
    """
    rate = settings.rate * (count / settings.chains if settings.scale_last_batch else 1)
    return replace(settings, rate=rate, chains=1)
