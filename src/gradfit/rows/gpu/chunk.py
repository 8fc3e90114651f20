"""Consecutive rows on the GPU, and what can be summed over them there."""

from typing import Any, NamedTuple

import cupy
import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.rows.gpu import kernels
from gradfit.runtime.arrays import Floats


class Swept(NamedTuple):
    pull: Floats  # On each column and y.
    sums: Floats  # The rule's three.
    kept: Any  # On the GPU: the places of the rows that the rule kept.
    notes: Any  # There too, and for those rows only: their residuals, bandwidths and uncertainties.


class Chunk(NamedTuple):
    """All the arrays are on the GPU."""

    first: int
    X: Any  # Row-major, in single or double precision.
    y: Any
    weights: Any  # None if they are all 1.
    ones: int
    centres: Any  # Of the column of ones if there is one, of X, and of y.

    def tile(self, picks: Any = slice(None)) -> Any:
        """The centred columns and y."""
        y = self.y[picks]
        tile = cupy.empty((len(y), len(self.centres)))
        tile[:, : self.ones], tile[:, self.ones : -1], tile[:, -1] = 1.0, self.X[picks], y
        tile -= self.centres
        return tile

    def all_weights(self) -> Any:
        return cupy.ones(len(self.y)) if self.weights is None else self.weights

    def sweep(self, rule: Any, lines: Floats, settings: list[float], duals: Any = None) -> Swept:
        (n, p), height, keeps = self.X.shape, len(self.centres), rule is not kernels.evaluate
        sweep = kernels.sweep_for(rule, self.ones, p, len(lines))
        blocks = min(-(-n // sweep.rows), kernels.MOST_BLOCKS)
        pulls, sums = (
            cupy.zeros((blocks * sweep.groups, height)),
            cupy.empty((blocks * sweep.threads, 3)),
        )
        marks, notes = cupy.zeros(n if keeps else 1, bool), cupy.empty((n if keeps else 1, 3))
        kernels.launch(
            sweep.kernel,
            blocks,
            sweep.threads,
            self.X.reshape(-1),
            self.y,
            self.y if self.weights is None else self.weights,
            self.weights is not None,
            self.y if duals is None else duals,
            self.centres,
            cupy.asarray(np.ravel(lines)),
            cupy.asarray(np.array(settings, np.float64)),
            self.first,
            n,
            pulls.reshape(-1),
            sums.reshape(-1),
            marks,
            notes.reshape(-1),
        )
        totals = cupy.concatenate([pulls.sum(axis=0), sums.sum(axis=0)]).get()
        return Swept(totals[:-3], totals[-3:], cupy.flatnonzero(marks) if keeps else None, notes)


def applied(criterion: Criterion, residuals: Any, values: bool) -> Any:
    """A loss's values or slopes. A user's is compiled for the CPU, so its residuals go there."""
    if criterion.user is not None:
        return cupy.asarray((criterion.values if values else criterion.slopes)(residuals.get()))
    out = residuals.copy()
    blocks = min(-(-out.size // kernels.THREADS), kernels.MOST_BLOCKS)
    settings = int(values), criterion.kind, float(criterion.quantile), float(criterion.width)
    kernels.launch(
        kernels.apply_loss, blocks, kernels.THREADS, out.reshape(-1), out.size, *settings
    )
    return criterion.factor * out
