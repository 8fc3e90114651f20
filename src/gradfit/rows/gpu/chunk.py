"""Consecutive rows on the GPU, and what can be summed over them there."""

from typing import NamedTuple

import cupy
import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.gpu import kernels
from gradfit.runtime.arrays import Floats


class Swept(NamedTuple):
    sums: Floats  # These are of each column and y, times the rule's factors.
    totals: Floats  # These are of the rule's three terms.
    kept: cupy.ndarray  # These are the indices of the rows that the rule kept.
    notes: cupy.ndarray  # A row that was kept has its residual, bandwidth and uncertainty here.


class Chunk(NamedTuple):
    first: int
    X: cupy.ndarray  # It is row-major, in single or double precision.
    y: cupy.ndarray
    weights: cupy.ndarray | None
    ones: int
    centres: cupy.ndarray  # These are of any column of ones, of X, and of y.

    def tile(self, picks: cupy.ndarray | slice = slice(None)) -> cupy.ndarray:
        """The centred columns and y."""
        y = self.y[picks]
        tile = cupy.empty((len(y), len(self.centres)))
        tile[:, : self.ones], tile[:, self.ones : -1], tile[:, -1] = 1.0, self.X[picks], y
        tile -= self.centres
        return tile

    def all_weights(self) -> cupy.ndarray:
        return cupy.ones(len(self.y)) if self.weights is None else self.weights

    def sweep(
        self,
        rule: kernels.Rule,
        forms: Floats,
        settings: list[float],
        duals: cupy.ndarray | None = None,
    ) -> Swept:
        (n, p), height, keeps = self.X.shape, len(self.centres), rule is not kernels.evaluate
        sweep = kernels.sweep_for(rule, self.ones, p, len(forms))
        blocks = min(-(-n // sweep.rows), kernels.MOST_BLOCKS)
        sums = cupy.zeros((blocks * sweep.groups, height))
        terms = cupy.empty((blocks * sweep.threads, 3))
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
            cupy.asarray(np.ravel(forms)),
            cupy.asarray(np.array(settings, np.float64)),
            self.first,
            n,
            sums.reshape(-1),
            terms.reshape(-1),
            marks,
            notes.reshape(-1),
        )
        totals = cupy.concatenate([sums.sum(axis=0), terms.sum(axis=0)]).get()
        return Swept(totals[:-3], totals[-3:], cupy.flatnonzero(marks) if keeps else None, notes)


def apply_loss(loss: LossFunction, residuals: cupy.ndarray, values: bool) -> cupy.ndarray:
    """A loss's values or derivatives. A user's loss is compiled for the CPU, so it runs there."""
    if loss.user_loss is not None:
        return cupy.asarray((loss.values if values else loss.derivatives)(residuals.get()))
    out = residuals.copy()
    blocks = min(-(-out.size // kernels.THREADS), kernels.MOST_BLOCKS)
    settings = int(values), loss.family.code, float(loss.quantile), float(loss.width)
    kernels.launch(
        kernels.apply_loss, blocks, kernels.THREADS, out.reshape(-1), out.size, *settings
    )
    return loss.factor * out
