"""All that the first pass over blocks of rows learns: sizes, centres, the Gram matrix, a sample.

No block needs anything of another. Each sums about its own centres, and the sums are moved to
common ones afterwards (Chan, Golub and LeVeque 1983).
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gradfit.rows.dense import DenseRows
from gradfit.rows.storage import RawRows, rows_for
from gradfit.rows.subset import EXTRA_COLUMNS, NOISE
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.store import Store
from gradfit.runtime.threads import serial_blas

# The sample has this multiple of √(np) rows, and at least this many.
SAMPLE, MIN_SAMPLE = 6.0, 6000


class WeightSummary(NamedTuple):
    """The weights of one block. `least` is the smallest that is above zero."""

    n_positive: int
    total: float
    least: float
    most: float

    @classmethod
    def of(cls, weights: Floats | None, n: int) -> Self:
        if weights is None:
            return cls(n, float(n), 1.0 if n else np.inf, 1.0 if n else 0.0)
        least = weights.min(where=weights > 0, initial=np.inf)
        return cls(int(np.count_nonzero(weights)), weights.sum(), least, weights.max(initial=0))

    def times(self, scale: float) -> WeightSummary:
        return WeightSummary(self.n_positive, *(scale * value for value in self[1:]))


class BlockSummary(NamedTuple):
    """What one block reports. Its arrays have y last, and are None if no row has weight."""

    n: int
    weights: WeightSummary
    centres: Floats | None = None
    gram: Floats | None = None
    sample: Floats | None = None  # These are uncentred rows, with their weights after y.


def summarise_block(
    raw: RawRows | None, intercept: bool, share: float, seed: int | Sequence[int]
) -> BlockSummary:
    """Summarise a block, and sample this share of its rows."""
    n = 0 if raw is None else len(raw.y)
    weights = WeightSummary.of(None if raw is None else raw.weights, n)
    if raw is None or not weights.n_positive:
        return BlockSummary(n, weights)
    rows = rows_for(raw.X, raw.y, raw.weights, intercept=intercept, n_jobs=1)
    random, sample = np.random.default_rng(seed), None
    if count := int(share * weights.n_positive + random.random()):
        taken = rows.recentred(np.zeros(rows.width), 0.0).take(rows.spread_evenly(count, random))
        sample = taken.table[:, int(intercept) : NOISE].copy()
    return BlockSummary(n, weights, np.append(rows.centres, rows.y_centre), rows.gram(), sample)


def sampled_share(n: int, width: int, budget: Budget) -> float:
    """Return the share of the rows to keep from the first pass. A better pilot fit saves later
    passes.
    """
    most = budget.held / (8 * (width + EXTRA_COLUMNS)) / 3
    return min(max(SAMPLE * math.sqrt(n * width), MIN_SAMPLE), most) / n


def run_first_pass(store: Store, intercept: bool) -> FirstPass:
    """Summarise a store of `RawRows`, without a sample."""
    first_pass = FirstPass(intercept)
    with serial_blas():
        for summary in store.map(partial(summarise_block, intercept=intercept, share=0.0, seed=0)):
            first_pass.add(summary)
    return first_pass


class FirstPass:
    """The summaries of all the blocks, which are added in their order."""

    def __init__(self, intercept: bool) -> None:
        self.intercept = intercept
        self.sizes: list[int] = []
        self.weights: list[WeightSummary] = []
        self._centres: list[Floats] = []
        self._samples: list[Floats] = []
        self._gram, self._about = np.empty((0, 0)), np.empty(0)

    def add(self, block: BlockSummary) -> None:
        self.sizes.append(block.n)
        self.weights.append(block.weights)
        if block.gram is None or block.centres is None:
            return
        self._centres.append(block.centres)
        if block.sample is not None:
            self._samples.append(block.sample)
        if not len(self._gram):
            self._gram, self._about = block.gram, block.centres
            return
        with np.errstate(all="ignore"):  # A value that is not finite will show on the diagonal.
            mean = self._about
            if self.intercept:  # About the mean, no sum is larger than it has to be.
                sums = self._gram[0] + block.gram[0] + block.gram[0, 0] * (block.centres - mean)
                mean = mean + np.append(0, sums[1:] / sums[0])
            self._gram = self.gram_about(mean) + _shifted(block.gram, block.centres - mean)
        self._about = mean

    def centres(self) -> Floats:
        """Return the weighted median of the blocks' centres, for each column and y."""
        centres = np.array(self._centres)
        order, columns = np.argsort(centres, axis=0), np.arange(centres.shape[1])
        sizes = np.array([block.n_positive for block in self.weights if block.n_positive])
        counts = sizes[order].cumsum(axis=0)
        return centres[order[np.argmax(2 * counts > counts[-1], axis=0), columns], columns]

    def gram_about(self, centres: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return _shifted(self._gram, self._about - centres)

    def take_sample(
        self, centres: Floats, scale: float | None, n_jobs: int | None
    ) -> DenseRows | None:
        """Hand over the sampled rows, with their weights times `scale` or else with none."""
        if not self._samples:
            return None
        table, self._samples = np.concatenate(self._samples), []
        X, y, weights = table[:, :-2], table[:, -2], None if scale is None else scale * table[:, -1]
        return DenseRows(X, y, weights, intercept=self.intercept, n_jobs=n_jobs, centres=centres)


def _shifted(gram: Floats, shift: Floats) -> Floats:
    """Return the Gram matrix after `shift` is added to each row. Its first column is all ones."""
    if not shift.any():
        return gram
    cross = np.outer(gram[0] + gram[0, 0] / 2 * shift, shift)
    return gram + (cross + cross.T)
