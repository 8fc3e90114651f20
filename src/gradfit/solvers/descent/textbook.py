"""The plain update at a given learning rate: w ← w − rate × gradient of the mean loss.

Under a penalty, its proximal map follows each update. This is the only method that can diverge.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.errors import DivergenceError
from gradfit.losses.families import SQUARED
from gradfit.options import SolverOptions, Spec
from gradfit.rows import ColumnStats, EpochSettings, Rows, Trail, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.curvature import Curvature
from gradfit.solvers.descent.driver import MAX_EPOCHS, Descent, Step, batch_size, drive, tolerance
from gradfit.solvers.descent.objective import Objective, Point
from gradfit.solvers.descent.parabola import Parabola
from gradfit.solvers.descent.trace import is_traced
from gradfit.solvers.solution import LOSS_FLOOR

# A loss has diverged at this many times the first one, or at fewer if the descent ends there.
DIVERGED, DIVERGED_AT_END = 1e8, 10.0
# Up to this many columns, advice on a rate is worth a Gram matrix and its eigenvalues.
EIGENVALUE_COLUMNS = 500
# Once noise has raised the loss, so many epochs in a row must be within the tolerance. Fewer would
# let a lucky stretch pass, and more would delay a run that has settled.
SETTLED_EPOCHS = 10


class Resumption(NamedTuple):
    """What one more epoch of a stream needs from the earlier ones."""

    velocity: Floats  # The epoch updates this in place.
    epochs: int
    reference_loss: float  # A loss that has diverged is far above this one.


def standardised(rows: Rows, stats: ColumnStats | None) -> tuple[Rows, Floats]:
    """Return the rows as the update sees them, and the scale of each column's step.

    Without `stats` the columns are raw. With them the columns are centred, since a step on a
    standardised column is a step on the centred one, divided by its variance.
    """
    if stats is None:
        return rows.recentred(np.zeros(rows.width), 0.0), np.ones(rows.width)
    means, mean_squares = stats.means[:-1] * rows.has_intercept, stats.mean_squares[:-1]
    means[: rows.has_intercept] = 0
    variances = mean_squares - means**2
    varies = variances > (1e-15 * rows.centres) ** 2 + 1e-14 * mean_squares
    return rows.recentred(rows.centres + means, 0.0), varies / np.where(varies, variances, 1.0)


def textbook_descent(
    objective: Objective,
    scales: Floats,
    start: Floats | None,
    spec: Spec,
    validation: Rows | None = None,
    resumption: Resumption | None = None,
) -> Descent:
    """Run epochs on `standardised` rows, or only one if a stream gives a `resumption`."""
    rows, options = objective.rows, spec.solver
    coef = np.zeros(rows.width) if start is None else centre_coef(rows, start)
    count = 1 if resumption else options.max_iter or MAX_EPOCHS
    if resumption is None:
        reference = max(abs(objective.estimate(coef)), abs(objective.zero_loss))
        resumption = Resumption(np.zeros(rows.width), 0, reference)
    method = _Textbook(objective, scales, spec, resumption)
    descent = drive(objective, coef, method.epochs(coef, count), spec, validation)
    point = descent.step.point
    if method.failure or abs(point.objective) > DIVERGED_AT_END * resumption.reference_loss:
        error = method.failure or method.divergence(descent.epoch, point)
        error.history = descent.history
        raise error
    if math.isnan(descent.step.gap):
        return descent._replace(step=descent.step._replace(gap=method.gap(point)))
    return descent


class _Textbook:
    def __init__(
        self, objective: Objective, scales: Floats, spec: Spec, resumption: Resumption
    ) -> None:
        self._objective, self._options, self._resumption = objective, spec.solver, resumption
        self._tol, momentum = tolerance(objective.criterion, spec.solver), spec.solver.momentum
        self.failure: DivergenceError | None = None  # A traced run goes on after it has failed.
        # These are the loss and the rate of the latest epochs, from the first that noise raised.
        self._noisy_epochs: deque[tuple[float, float]] = deque(maxlen=SETTLED_EPOCHS)
        self._settings = EpochSettings(
            batch_size(spec.solver, objective.rows.n),
            rate=0.0,
            preconditioner=scales,
            random=np.random.default_rng([spec.run.seed, resumption.epochs + 1]),
            momentum=float(momentum),
            velocity=resumption.velocity,
            recorded_updates=spec.solver.record_updates,
            traced=is_traced(spec, objective.rows),
            # Momentum makes a steady gradient count for more, and the penalty must keep up.
            penalty=objective.penalty.times(1 / (1 - momentum)) if objective.penalty else None,
        )

    def epochs(self, coef: Floats, count: int) -> Iterator[Step]:
        objective, options, settings = self._objective, self._options, self._settings
        rows, criterion, scales = objective.rows, objective.criterion, settings.preconditioner
        velocity, earlier, reference = self._resumption
        is_batch, last_loss = settings.batch_size >= rows.n, math.inf
        # On a parabola, a constant rate that raises the loss once raises it for ever.
        is_steady = options.schedule == "constant" and not settings.momentum
        must_fall = is_batch and is_steady and criterion.family is SQUARED
        parabola = Parabola(objective) if is_batch and Parabola.suits(objective, count) else None
        if is_batch:
            point = objective.at(coef, criterion)
        for number in range(1, count + 1):
            rate = _scheduled_rate(options, earlier + number, options.max_iter or earlier + count)
            limit = DIVERGED * reference
            if must_fall:
                limit = min(limit, point.objective * (1 + 1e-6) + 1e-20 * objective.zero_loss)
            trail: Trail = ()
            if is_batch:
                velocity[:] = settings.momentum * velocity + scales * point.neg_gradient
                coef = coef + rate * velocity
                coef = settings.penalty.prox(coef, rate * scales) if settings.penalty else coef
                updates = coef[None][: settings.recorded_updates]
            else:
                result = rows.run_epoch(criterion, coef, replace(settings, rate=rate))
                velocity[:] = result.velocity
                updates, trail = result.recorded(coef.__add__)
                coef = coef + result.change
            if len(updates) or settings.traced:
                left = settings.recorded_updates - len(updates)
                settings = replace(settings, recorded_updates=left, traced=False)
            point = parabola.at(coef, point) if parabola else objective.at(coef, criterion)
            if not abs(loss := point.objective) <= limit:
                self.failure = self.failure or self.divergence(number, point)
                if not self._settings.traced:
                    raise self.failure
            if not is_batch and (loss > last_loss or self._noisy_epochs):
                self._noisy_epochs.append((loss, rate))
            # The gap may cost a pass, and cannot be small while an epoch gains more than `tol`.
            has_slowed = options.tol != 0 and last_loss - loss <= self._tol * abs(loss)
            gap, last_loss = self.gap(point) if has_slowed and not self.failure else math.nan, loss
            yield Step(point, rate, gap, updates if len(updates) else None, trail)
            if not abs(loss) <= DIVERGED * reference:
                return

    @cached_property
    def _curvature(self) -> Curvature:
        return Curvature(self._objective)

    def gap(self, point: Point) -> float:
        """Estimate the gap. A lucky dip under the tolerance gets that of the epochs around it."""
        gap = self._gap_at(point)
        if gap > self._tol or not self._noisy_epochs:
            return gap
        # Noise is proportional to the rate, so under a schedule less of it is left than there was.
        loss, last_rate = point.objective, self._noisy_epochs[-1][1]
        noise = max((earlier - loss) * last_rate / rate for earlier, rate in self._noisy_epochs)
        scale = max(abs(loss), LOSS_FLOOR * abs(self._objective.zero_loss))
        return gap + noise / scale if noise > 0 and scale else gap

    def _gap_at(self, point: Point) -> float:
        objective, tol = self._objective, self._tol
        # The gradient of a kink does not vanish at the optimum, but that of a smoothed loss does.
        if objective.criterion.has_kink:
            width = math.sqrt(tol) * objective.spread
            if not objective.problem:
                sample, sizes = objective.sample, np.abs(objective.sample.residuals(point.coef))
                width = sample.quantile(sizes, math.sqrt(tol)) + tol * sample.spread(sizes)
            point = objective.at(point.coef, objective.criterion.smoothed(width))
        if objective.problem:
            return objective.with_duality_gap(point).gap
        span = point.surrogate.width
        root = self._curvature.root(point.coef, point.surrogate, span, point.neg_gradient)
        return self._curvature.gap(point, root)

    def divergence(self, epoch: int, point: Point) -> DivergenceError:
        rate = _safe_rate(self._objective, self._settings)
        return DivergenceError(
            f"The descent diverged in epoch {epoch}: the loss went from "
            f"{self._resumption.reference_loss:.3g} to {point.objective:.3g}. "
            f"Use learning_rate={rate:g} or less, or learning_rate='auto', which needs no tuning.",
            epoch,
            rate,
        )


def _scheduled_rate(options: SolverOptions, epoch: int, epochs: int) -> float:
    """Return the rate in an epoch, counted from 1."""
    rate = float(options.learning_rate)
    if options.schedule == "invscaling":
        return rate / math.sqrt(epoch)
    if options.schedule == "cosine":
        return rate * (1 + math.cos(math.pi * min((epoch - 1) / epochs, 1))) / 2
    return rate


def _safe_rate(objective: Objective, settings: EpochSettings) -> float:
    """Return one over the largest curvature that a batch can have, rounded down to one digit."""
    rows, sample, scales = objective.rows, objective.sample, settings.preconditioner
    y, derivatives = sample.subset.y, objective.criterion.derivatives
    # A kink is as steep as one likes. What matters is a step that is small beside the residuals.
    span = sample.spread(y - sample.quantile(y, 0.5)) / 10
    reach = max(np.abs(y).max(), 1e-100)
    grid = np.linspace(-reach, reach, 201)
    loss_curvature = np.abs(derivatives(grid + span) - derivatives(grid - span)).max() / (2 * span)
    stats = rows.column_stats()
    eigenvalue = stats.mean_squares[:-1] @ scales  # The trace bounds the largest eigenvalue.
    if rows.width <= EIGENVALUE_COLUMNS:
        roots = np.sqrt(scales / rows.total_weight)
        eigenvalue = np.linalg.eigvalsh(rows.gram()[:-1, :-1] * np.outer(roots, roots))[-1]
    if settings.batch_size < rows.n:
        heaviest = sample.subset.weights.max() * rows.n / rows.total_weight
        last_batch = rows.n % settings.batch_size or settings.batch_size
        eigenvalue += heaviest * stats.largest[:-1] ** 2 @ scales / last_batch
    rate = (1 - settings.momentum) / (loss_curvature * eigenvalue)
    digit = 10.0 ** math.floor(math.log10(rate))
    return float(f"{rate // digit * digit:.1g}")
