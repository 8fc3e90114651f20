"""The plain update with a given learning rate: w ← w − rate × gradient of the mean loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gradfit.losses.criterion import SQUARED
from gradfit.options import Options
from gradfit.rows import Rows, Stride
from gradfit.rows.base import Columns
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.objective import Point, Target

# Up to this many columns, advice on a rate is worth a Gram matrix and its eigenvalues.
EIGENVALUE_COLUMNS = 500


@dataclass(frozen=True)
class Past:
    """What the next epoch of a stream needs from the earlier ones."""

    velocity: Floats
    epochs: int
    usual_loss: float  # What a diverged loss is far above.


class _Gap:
    """Measured when first asked for. Making a `functools.cache` costs more than a small epoch."""

    def __init__(self, objective: Target, point: Point, tol: float) -> None:
        self._objective, self._point, self._tol = objective, point, tol
        self._value: float | None = None

    def __call__(self) -> float:
        if self._value is None:
            self._value = self._objective.gap_at(self._point, self._tol)
        return self._value


def stepping_rows(rows: Rows, columns: Columns | None) -> tuple[Rows, Floats]:
    """The rows as the update sees them, raw or standardised by `columns`, and each column's scale.

    A step on a standardised column is a step on the centred one, over its variance.
    """
    if columns is None:
        return rows.recentred(np.zeros(rows.width), 0.0), np.ones(rows.width)
    means = columns.means[:-1] * rows.has_intercept
    means[: rows.has_intercept] = 0
    variances = columns.mean_squares[:-1] - means**2
    varies = variances > (1e-15 * rows.centres) ** 2 + 1e-14 * columns.mean_squares[:-1]
    return rows.recentred(rows.centres + means, 0.0), varies / np.where(varies, variances, 1.0)


def scheduled_rate(options: Options, epoch: int, epochs: int) -> float:
    """The rate in an epoch, counted from 1."""
    rate = float(options.learning_rate)
    if options.schedule == "invscaling":
        return rate / math.sqrt(epoch)
    if options.schedule == "cosine":
        return rate * (1 + math.cos(math.pi * min((epoch - 1) / epochs, 1))) / 2
    return rate


def textbook(
    objective: Target, coef: Floats, stride: Stride, options: Options, epochs: range, tol: float
) -> Iterator[Step]:
    """The given epochs of a schedule that ends with them. `stride.velocity` is updated in place."""
    rows, criterion, velocity = objective.rows, objective.criterion, stride.velocity
    assert velocity is not None
    whole = stride.batch_size >= rows.n
    point = objective.at(coef, criterion) if whole else None
    for epoch in epochs:
        rate, before = scheduled_rate(options, epoch, options.max_iter or epochs[-1]), point
        if whole and point is not None:
            velocity[:] = stride.momentum * velocity + stride.scales * point.pull
            coef = coef + rate * velocity
            if stride.penalty:
                coef = stride.penalty.shrunk(coef, rate * stride.scales)
            updates = coef[None][: stride.record]
        else:
            change, velocity[:], updates = rows.epoch(criterion, coef, replace(stride, rate=rate))
            coef, updates = coef + change, coef + updates
        if len(updates):
            stride = replace(stride, record=stride.record - len(updates))
        point = objective.at(coef, criterion)
        # On a parabola, a constant rate that raises the loss once raises it for ever.
        steady = (
            whole
            and criterion.kind == SQUARED
            and options.schedule == "constant"
            and not stride.momentum
        )
        rising = (
            before is not None
            and point.loss > before.loss * (1 + 1e-6) + 1e-20 * objective.zero_loss
        )
        gap = _Gap(objective, point, tol)
        yield Step(
            coef, point.loss, rate, gap, updates if len(updates) else None, steady and rising
        )


def safe_rate(objective: Target, stride: Stride) -> float:
    """A rate that does not diverge: one over the largest curvature that a batch can have."""
    rows, criterion, sample = objective.rows, objective.criterion, objective.sample
    y = sample.subset.y
    reach = max(np.abs(y).max(), 1e-100)
    # A kink is as steep as one likes. What matters is a step that is small beside the residuals.
    span = sample.spread(y - sample.quantile(y, 0.5)) / 10
    points = np.linspace(-reach, reach, 201)
    bend = np.abs(criterion.slopes(points + span) - criterion.slopes(points - span)).max() / (
        2 * span
    )
    columns = rows.columns()
    steepest = columns.mean_squares[:-1] @ stride.scales  # The trace bounds the largest eigenvalue.
    if rows.width <= EIGENVALUE_COLUMNS:
        roots = np.sqrt(stride.scales / rows.total_weight)
        steepest = np.linalg.eigvalsh(rows.gram()[:-1, :-1] * np.outer(roots, roots))[-1]
    if stride.batch_size < rows.n:
        heaviest = sample.subset.weights.max() * rows.n / rows.total_weight
        last = rows.n % stride.batch_size or stride.batch_size
        steepest += heaviest * columns.largest[:-1] ** 2 @ stride.scales / last
    rate = (1 - stride.momentum) / (bend * steepest)
    digit = 10.0 ** math.floor(math.log10(rate))
    return float(f"{rate // digit * digit:.1g}")
