"""All that the first pass over blocks of rows learns: sizes, centres, the Gram matrix, a sample.

No block needs anything of another. Each sums about its own centres, and the sums are moved to
common ones afterwards (Chan, Golub and LeVeque 1983).
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.rows.base import EXTRAS
from gradfit.rows.dense import DenseRows, spread_evenly
from gradfit.rows.storage import rows_for
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.store import Store
from gradfit.runtime.compiled.threads import serial_blas

# Sampled rows over √(np), and at least.
SAMPLE, LEAST_SAMPLE = 6.0, 6000


class Piece(NamedTuple):
    """One block's rows. X is an array, a list of columns or a sparse matrix."""

    X: Any
    y: Floats
    weights: Floats | None
    clusters: Indices | None = None


class Weighing(NamedTuple):
    """The weights of one block."""

    usable: int  # Rows that have any.
    total: float
    least: float  # Above zero.
    most: float

    @classmethod
    def of(cls, weights: Floats | None, n: int) -> Weighing:
        if weights is None:
            return cls(n, float(n), 1.0 if n else np.inf, 1.0 if n else 0.0)
        least = weights.min(where=weights > 0, initial=np.inf)
        return cls(int(np.count_nonzero(weights)), weights.sum(), least, weights.max(initial=0))


class Look(NamedTuple):
    """At one block. Arrays have y last, and are None if no row has weight."""

    n: int
    weighing: Weighing
    centres: Floats | None = None
    gram: Floats | None = None
    sample: Floats | None = None  # Raw rows, with their weights after y.


def look_at(piece: Piece | None, intercept: bool, share: float, seed: Any) -> Look:
    """`share` of the rows are sampled."""
    n = 0 if piece is None else len(piece.y)
    weighing = Weighing.of(None if piece is None else piece.weights, n)
    if piece is None or not weighing.usable:
        return Look(n, weighing)
    rows = rows_for(*piece[:3], intercept=intercept, n_jobs=1)
    random, sample = np.random.default_rng(seed), None
    if count := min(int(share * weighing.usable + random.random()), weighing.usable):
        picks = rows.usable(spread_evenly(weighing.usable, count, random))
        table = rows.recentred(np.zeros(rows.width), 0.0).take(picks).table
        sample = table[:, int(intercept) : 2 - EXTRAS].copy()
    return Look(n, weighing, np.append(rows.centres, rows.y_centre), rows.gram(), sample)


def sampled_share(n: int, width: int, budget: Budget) -> float:
    """Of the rows, to keep from the first pass. A better first guess saves later passes."""
    most = budget.held / (8 * (width + EXTRAS)) / 3
    return min(max(SAMPLE * math.sqrt(n * width), LEAST_SAMPLE), most) / n


def overview_of(store: Store, intercept: bool) -> Overview:
    """Of a store of `Piece`s, with no sample."""
    overview = Overview(intercept)
    with serial_blas():
        for look in store.map(partial(look_at, intercept=intercept, share=0.0, seed=0)):
            overview.add(look)
    return overview


class Overview:
    """The looks at all the blocks, taken in their order."""

    def __init__(self, intercept: bool) -> None:
        self.intercept = intercept
        self.sizes: list[int] = []
        self.weighings: list[Weighing] = []
        self._centres: list[Floats] = []
        self._samples: list[Floats] = []
        self._gram: Any = None
        self._about: Any = None

    def add(self, look: Look) -> None:
        self.sizes.append(look.n)
        self.weighings.append(look.weighing)
        if look.gram is None or look.centres is None:
            return
        self._centres.append(look.centres)
        self._samples += [] if look.sample is None else [look.sample]
        if self._gram is None:
            self._gram, self._about = look.gram, look.centres
            return
        with np.errstate(all="ignore"):  # A value that is not finite will show on the diagonal.
            mean = self._about
            if self.intercept:  # About the mean, no sum is larger than it has to be.
                sums = self._gram[0] + look.gram[0] + look.gram[0, 0] * (look.centres - mean)
                mean = mean + np.append(0, sums[1:] / sums[0])
            self._gram = self.gram_about(mean) + _moved(look.gram, look.centres - mean)
        self._about = mean

    def centres(self) -> Floats:
        """For each column and y, the median of the blocks' own."""
        centres = np.array(self._centres)
        order = np.argsort(centres, axis=0)
        counts = np.array([own.usable for own in self.weighings if own.usable])[order].cumsum(0)
        columns = np.arange(centres.shape[1])
        return centres[order[np.argmax(2 * counts > counts[-1], axis=0), columns], columns]

    def gram_about(self, centres: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return _moved(self._gram, self._about - centres)

    def take_sample(self, scale: float | None) -> DenseRows | None:
        """The sampled rows, with their weights times `scale`, or with none. They leave here."""
        if not self._samples:
            return None
        table, self._samples = np.concatenate(self._samples), []
        weights = None if scale is None else scale * table[:, -1]
        return DenseRows(table[:, :-2], table[:, -2], weights, intercept=self.intercept)


def _moved(gram: Floats, shift: Floats) -> Floats:
    """The Gram matrix after `shift` is added to each row. Its first column is all ones."""
    if not shift.any():
        return gram
    cross = np.outer(gram[0] + gram[0, 0] / 2 * shift, shift)
    return gram + (cross + cross.T)
