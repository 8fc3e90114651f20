"""Run the lazy epoch kernel over sparse rows, a stretch at a time so that Ctrl-C is heard."""

import numpy as np
from scipy import sparse

from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty
from gradfit.rows.epochs.settings import EpochResult, EpochSettings
from gradfit.rows.epochs.tiled import aligned_zeros, shuffle_keys
from gradfit.rows.kernels import lazy_epoch as kernel
from gradfit.rows.kernels.epoch import shuffled
from gradfit.runtime.arrays import Floats

# Python looks at its signals after about this many entries.
STRETCH = 10_000_000


def has_lazy_updates(settings: EpochSettings, shift: Floats) -> bool:
    """Whether the updates in which a coefficient's column is zero have a closed form."""
    if settings.momentum or settings.averaged_share or settings.recorded_updates:
        return False
    if settings.chains > 1 or settings.metric is not None or settings.preconditioner.ndim > 1:
        return False
    if not (shifted := shift * settings.preconditioner != 0).any():
        return True
    if settings.anchor is not None or (penalty := settings.penalty) is None:
        return settings.anchor is None
    decays = (penalty.squared * settings.preconditioner)[shifted]
    return not penalty.kinked[shifted].any() and np.ptp(decays) <= 1e-12 * decays[0]


def run_lazy_epoch(
    X: sparse.csr_array,
    shift: Floats,
    y: Floats,
    weights: Floats,
    anchor_slopes: Floats,
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
) -> EpochResult:
    """Make the updates of a tiled epoch on X less `shift`, which is 0 for an intercept.

    The weights have been divided by their mean. The anchor's slopes are zero if there is none.
    """
    (n, p), size = X.shape, settings.batch_size
    order, whole = shuffled(n, shuffle_keys(n, 1, settings.random)), n - n % size
    at_once = max(STRETCH * n // ((X.nnz + n) * size), 1) * size
    now, ones, matrix = settings.start(coef), len(coef) - p, (X.indptr, X.indices, X.data)
    for part, count in (order[:whole], size), (order[whole:], n - whole):
        if not len(part):
            continue
        rate = settings.rate * count / size if settings.scale_last_batch else settings.rate
        steps = settings.preconditioner * rate
        table, moves = _table(now, steps, shift, settings, ones), steps * shift
        decay = table[np.abs(moves[ones:]).argmax(), kernel.DECAY]
        rows, centring = (
            (y, weights / count, anchor_slopes),
            (float(moves @ shift), 1 / (1 + decay)),
        )
        scalars = np.array([0, 0, shift @ now])
        for start in range(0, len(part), at_once):
            some = part[start : start + at_once]
            kernel.run_rows(matrix, some, rows, loss.packed, count, centring, table, scalars)
        kernel.catch_up(table, scalars[kernel.CLOCK])
        now = np.append(table[p : p + ones, kernel.COEF], table[:p, kernel.COEF])
        now -= moves * scalars[kernel.OWED]
    return EpochResult(now - coef, np.zeros(len(coef)), np.empty((0, len(coef))))


def _table(
    coef: Floats, steps: Floats, shift: Floats, settings: EpochSettings, ones: int
) -> Floats:
    """The kernel's state, with a row for each slope and then one for the intercept."""
    zero = np.zeros(len(coef))
    penalty = settings.penalty or Penalty(zero, zero, zero > 0)
    drift = zero if settings.anchor is None else steps * settings.anchor
    threshold, decay = steps * penalty.absolute, steps * penalty.squared
    down = np.where(penalty.positive, np.finfo(float).max, drift + threshold)
    table = aligned_zeros(len(coef) - ones + 1, kernel.SHIFT + 1)
    fields = coef, zero, steps, drift - threshold, down, decay, np.log1p(decay), shift
    for column, values in zip(table.T, fields, strict=True):
        column[:-1], column[-1] = values[ones:], ones * values[0]
    return table
