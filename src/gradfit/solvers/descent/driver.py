"""The one loop over epochs. It keeps the history, and decides when to stop."""

import math
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gradfit.history import Checkpoints, Epoch, History
from gradfit.losses.function import LossFunction
from gradfit.options import SolverOptions, Spec
from gradfit.rows import Rows, Trail, mean_loss, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import Objective, Point
from gradfit.solvers.descent.trace import checkpoints, is_traced, start_loss
from gradfit.solvers.fit import Fit

# These are the default tolerances for smooth batch descent, and for a kink or stochastic steps.
SMOOTH_TOLERANCE, ROUGH_TOLERANCE = 1e-8, 1e-3
# A descent runs for this many epochs at most, unless it is told otherwise.
MAX_EPOCHS = 1000
# With `early_stopping=True`, a descent stops after this many epochs with no better validation loss.
PATIENCE = 5


class Step(NamedTuple):
    """What a method yields after each epoch."""

    point: Point
    size: float  # This is the learning rate, or the share of a step that a line search kept.
    gap: float  # It is NaN if the method has not measured it.
    updates: Floats | None = None  # These are the coefficients after single updates.
    trail: Trail = ()  # Only a first epoch that is traced has one.


class Descent(NamedTuple):
    """A finished run, with the epoch that it keeps."""

    objective: Objective
    step: Step
    epoch: int
    history: History
    stopped: bool  # Whether the user ended it, by a callback or by early stopping.

    def as_fit(self, quantile: float | None, tol: float) -> Fit:
        point, gap = self.step.point, float(self.step.gap)
        coef = _for_user(self.objective.rows, point.coef)
        return Fit(
            quantile,
            self.objective.criterion,
            intercept=float(coef[0]),
            coef=coef[1:],
            loss=float(point.loss),
            gap=gap,
            converged=gap <= tol,
            n_iter=len(self.history),
            history=self.history,
            alpha=self.objective.alpha,
            penalty=point.penalty,
        )


def is_stochastic(options: SolverOptions) -> bool:
    return options.solver in ("sgd", "minibatch")


def tolerance(criterion: LossFunction, options: SolverOptions) -> float:
    """Return the largest gap at which a descent has converged."""
    is_rough = criterion.has_kink or is_stochastic(options)
    return float(options.tol or (ROUGH_TOLERANCE if is_rough else SMOOTH_TOLERANCE))


def batch_size(options: SolverOptions, n: int) -> int:
    return {"sgd": 1, "minibatch": min(int(options.batch_size), n)}.get(options.solver, n)


def drive(
    objective: Objective, start: Floats, steps: Iterable[Step], spec: Spec, validation: Rows | None
) -> Descent:
    """Take steps until they converge, run out, or are stopped by the user."""
    rows, options, verbose = objective.rows, spec.solver, spec.run.verbose
    tol, began = tolerance(objective.criterion, options), time.perf_counter()
    patience = PATIENCE if options.early_stopping is True else int(options.early_stopping)
    epochs: list[Epoch] = []
    updates, best = [np.empty((0, rows.width))], 1
    for number, step in enumerate(steps, 1):
        point, held_out = step.point, math.nan
        if validation is not None:
            held_out = mean_loss(validation, objective.criterion, uncentre_coef(rows, point.coef))
        coef, seconds = _for_user(rows, point.coef), time.perf_counter() - began
        epoch = Epoch(number, point.objective, held_out, step.size, seconds, coef.item(0), coef[1:])
        epochs.append(epoch)
        if number == 1:
            trail = step.trail
        if step.updates is not None:
            updates.append(step.updates)
        if verbose and (number % verbose == 0 or number == 1):
            print(_progress_line(epoch), file=sys.stderr)
        if number == 1 or not patience or held_out < epochs[best - 1].validation_loss:
            best, kept = number, step
        stopped = bool(options.callback and options.callback(epoch))
        if stopped or number - best >= max(patience, 1) or (options.tol != 0 and step.gap <= tol):
            break
    recorded = _for_user(rows, np.concatenate(updates)[: options.record_updates])
    history = History(epochs, _for_user(rows, start), recorded)
    if is_traced(spec, rows):
        shares, losses, coefs = checkpoints(objective, start, trail)
        history.start_loss = float(losses[0])
        history.first_epoch = Checkpoints(shares[1:], losses[1:], _for_user(rows, coefs[1:]))
    else:
        history.start_loss = start_loss(objective, start)
    return Descent(objective, kept, best, history, stopped or best < len(epochs))


def _for_user(rows: Rows, coef: Floats) -> Floats:
    """Return coefficients in the user's units, with an intercept first even if none is fitted."""
    raw = uncentre_coef(rows, coef)
    return raw if rows.has_intercept else np.insert(raw, 0, 0.0, axis=-1)


def _progress_line(epoch: Epoch) -> str:
    line = f"epoch {epoch.epoch}: loss {epoch.loss:.8g}"
    if not math.isnan(epoch.validation_loss):
        line += f", validation {epoch.validation_loss:.8g}"
    return f"{line}, step {epoch.step:.3g}, {epoch.seconds:.3f} s"
