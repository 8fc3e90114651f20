"""Run the lazy epoch kernel over sparse rows, a stretch at a time so that Ctrl-C is heard."""

from typing import Any

import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.penalty import Penalty
from gradfit.rows.base import Stride, Travel
from gradfit.rows.dense_epoch import aligned, shuffle_keys
from gradfit.rows.kernels import lazy_epoch as kernel
from gradfit.rows.kernels.epoch import shuffled
from gradfit.runtime.arrays import Floats

# Entries between two looks at Python's signals.
STRETCH = 10_000_000


def can_wait(stride: Stride, shift: Floats) -> bool:
    """Whether the updates that a coefficient sits out have a closed form."""
    if stride.momentum or stride.averaged or stride.record or stride.chains > 1:
        return False
    if stride.metric is not None:
        return False
    if stride.scales.ndim > 1 or not (moved := shift * stride.scales != 0).any():
        return stride.scales.ndim == 1
    if stride.anchor is not None or (penalty := stride.penalty) is None:
        return stride.anchor is None
    decays = (penalty.squared * stride.scales)[moved]
    return not penalty.kinked[moved].any() and np.ptp(decays) <= 1e-12 * decays[0]


def run_lazy_epoch(
    X: Any,
    shift: Floats,
    rows: tuple[Floats, Floats, Floats],
    criterion: Criterion,
    coef: Floats,
    stride: Stride,
) -> Travel:
    """The updates of `run_epoch`, on the CSR matrix X less `shift`, which is 0 for an intercept.

    `rows` has y, the weights over their mean, and the slopes at `coef` if there is an anchor.
    """
    (n, p), size, (y, weights, slopes) = X.shape, stride.batch_size, rows
    order, whole = shuffled(n, shuffle_keys(n, 1, stride.random)), n - n % size
    at_once = max(STRETCH * n // ((X.nnz + n) * size), 1) * size
    now, ones = coef if stride.lead is None else coef + stride.lead, len(coef) - p
    for part, count in (order[:whole], size), (order[whole:], n - whole):
        if not len(part):
            continue
        steps = stride.scales * (stride.rate * count / size if stride.even else stride.rate)
        table, moves = _table(now, steps, shift, stride, ones), steps * shift
        decay = table[np.abs(moves[ones:]).argmax(), kernel.DECAY]
        scalars, own = np.array([0, 0, shift @ now]), (y, weights / count, slopes)
        for start in range(0, len(part), at_once):
            kernel.run_rows(
                (X.indptr, X.indices, X.data),
                part[start : start + at_once],
                own,
                criterion.packed,
                count,
                (float(moves @ shift), 1 / (1 + decay)),
                table,
                scalars,
            )
        kernel.catch_up(table, scalars[kernel.CLOCK])
        now = np.append(table[p : p + ones, kernel.COEF], table[:p, kernel.COEF])
        now -= moves * scalars[kernel.OWED]
    return Travel(now - coef, np.zeros(len(coef)), np.empty((0, len(coef))))


def _table(coef: Floats, steps: Floats, shift: Floats, stride: Stride, ones: int) -> Floats:
    zero = np.zeros(len(coef))
    penalty = stride.penalty or Penalty(zero, zero, zero > 0)
    drift = zero if stride.anchor is None else steps * stride.anchor
    cut, decay = steps * penalty.absolute, steps * penalty.squared
    down = np.where(penalty.positive, np.finfo(float).max, drift + cut)
    table = aligned(len(coef) - ones + 1, kernel.SHIFT + 1)
    fields = coef, zero, steps, drift - cut, down, decay, np.log1p(decay), shift
    for column, values in zip(table.T, fields, strict=True):
        column[:-1], column[-1] = values[ones:], ones * values[0]
    return table
