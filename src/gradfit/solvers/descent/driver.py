"""The one loop over epochs: it keeps the history, and decides when to stop."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gradfit.errors import DivergenceError
from gradfit.history import Epoch, History
from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import Target
from gradfit.solvers.result import Solution

# Epochs without a better validation loss before `early_stopping=True` stops.
PATIENCE = 5
# A loss this many times the starting one has diverged: at once, or if the fit ends there.
RUNAWAY, HUGE = 1e8, 10.0


@dataclass(frozen=True)
class Step:
    """What a method yields after each epoch."""

    coef: Floats
    loss: float
    step: float
    gap: Callable[[], float]  # Called only when it is needed, since it may cost a pass.
    updates: Floats | None = None  # The coefficients after single updates, if any were asked for.
    unstable: bool = False  # Whether the method can tell already that it will diverge.


@dataclass(frozen=True)
class Run:
    """A method, with what the driver must know of it."""

    steps: Iterator[Step]
    start: Floats
    max_iter: int
    tol: float  # Zero runs every epoch.
    safe_rate: Callable[[], float] | None = None  # Only a fixed rate can diverge.
    usual_loss: float = 0.0  # What a diverged loss is far above, if not the starting one.


def planes(rows: Rows, coef: Floats) -> Floats:
    """Coefficients in the user's units, with an intercept first even if it is not fitted."""
    raw = rows.uncentred(coef)
    return raw if rows.has_intercept else np.insert(raw, 0, 0.0, axis=-1)


def drive(run: Run, objective: Target, options: Options, validation: Rows | None) -> Solution:
    rows, criterion, began = objective.rows, objective.criterion, time.perf_counter()
    patience = PATIENCE if options.early_stopping is True else int(options.early_stopping)
    reference = run.usual_loss or max(
        abs(objective.sample_loss(run.start)), abs(objective.zero_loss)
    )
    epochs: list[Epoch] = []
    updates, previous, stopped = [np.empty((0, rows.width))], math.inf, False
    best: tuple[float, int, Step] | None = None
    for number, step in enumerate(run.steps, 1):
        if step.unstable or not abs(step.loss) <= RUNAWAY * reference:
            _refuse_divergence(run, number, reference, step.loss)
        plane, held_out = planes(rows, step.coef), math.nan
        if validation is not None:
            held_out = validation.loss_at(criterion, rows.uncentred(step.coef))
        epoch = Epoch(
            number,
            step.loss,
            held_out,
            step.step,
            time.perf_counter() - began,
            float(plane[0]),
            plane[1:],
        )
        epochs.append(epoch)
        if step.updates is not None:
            updates.append(step.updates)
        if options.verbose and (number % options.verbose == 0 or number == 1):
            print(_progress(epoch), file=sys.stderr)
        if best is None or not patience or held_out < best[0]:
            best = (held_out, number, step)
        stale = number - best[1] >= max(patience, 1)
        stopped = bool(options.callback and options.callback(epoch)) or stale
        # While a fixed rate still gains more than `tol` an epoch, it has not converged.
        slowed = not run.safe_rate or previous - step.loss <= run.tol * abs(step.loss)
        if number == run.max_iter or stopped or (run.tol and slowed and step.gap() <= run.tol):
            break
        previous = step.loss
    assert best is not None
    step = best[2]
    if abs(step.loss) > HUGE * reference:
        _refuse_divergence(run, best[1], reference, step.loss)
    recorded = planes(rows, np.concatenate(updates)[: options.record_updates])
    history = History(epochs, planes(rows, run.start), recorded)
    return Solution(
        rows.uncentred(step.coef), step.loss, step.gap(), history, stopped or best[1] < len(epochs)
    )


def _refuse_divergence(run: Run, epoch: int, before: float, after: float) -> None:
    if run.safe_rate:
        rate = run.safe_rate()
        raise DivergenceError(
            f"The descent diverged in epoch {epoch}: the loss went from {before:.3g} to "
            f"{after:.3g}. "
            f"Use learning_rate={rate:g} or less, or learning_rate='auto', which needs no tuning.",
            epoch,
            rate,
        )


def _progress(epoch: Epoch) -> str:
    held_out = (
        "" if math.isnan(epoch.validation_loss) else f", validation {epoch.validation_loss:.8g}"
    )
    pace = f"step {epoch.step:.3g}, {epoch.seconds:.3f} s"
    return f"epoch {epoch.epoch}: loss {epoch.loss:.8g}{held_out}, {pace}"
