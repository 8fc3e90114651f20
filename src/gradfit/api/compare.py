"""`gradfit.compare`: run a grid of descents on one table, beside the exact optimum."""

import math
import time
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from gradfit.api.assembly import assemble
from gradfit.api.fit import with_named_weights
from gradfit.api.request import open_request
from gradfit.design.account import TEST, TRAIN
from gradfit.design.prepare import prepare
from gradfit.display.comparison import Comparison
from gradfit.display.runs import CONVERGED, OUT_OF_EPOCHS, Run
from gradfit.errors import (
    ConvergenceWarning,
    DivergenceError,
    OptionError,
    ignoring,
    interruptible,
)
from gradfit.history import Epoch
from gradfit.inference.scores import Score
from gradfit.options import Spec
from gradfit.options.sections import COMPARED
from gradfit.rows import on_device
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.solve import solve
lazy from gradfit.solvers.effects.absorb import absorb

MAX_RUNS = 1000
_NO_CURVES = "compare runs descents, which cannot learn the stiffness of a curve. Use bs(x, df=8)."


@interruptible()
def compare(data: Any, target: Any, *, holdout: Any = 0.2, **options: Any) -> Comparison:
    """Run every combination of solvers, rates, epochs, batch sizes, momenta and schedules.

    Parameters
    ----------
    data, target, holdout, **options
        As in `gradfit.fit`, except that `solver`, `learning_rate`, `max_iter`, `batch_size`,
        `momentum` and `schedule` may be lists. The last two apply only to numeric rates. By default
        all three descents run for up to 100 epochs at the rates "auto", 0.01 and 0.1, and a seeded
        20% of the rows is held out.

    Examples
    --------
    >>> import gradfit
    >>> homes = gradfit.datasets.homes()
    >>> result = gradfit.compare(homes, "price", solver="batch", learning_rate=["auto", 9])
    >>> [run.status.split()[0] for run in result.runs]
    ['optimum', 'converged', 'diverged']
    """
    if options.get("by") is not None:
        raise OptionError("compare takes no by. Choose one group's rows with where.")
    grid = _grid({name: options.pop(name, None) for name in COMPARED})
    spec = Spec.of(holdout=holdout, **options | {"trace": True})
    if len(spec.model.quantiles) > 1:
        raise OptionError("compare takes one quantile.")
    if spec.penalty.alpha == "cv":
        raise OptionError("compare takes a number for alpha. gradfit.fit can choose one.")
    if spec.table.curves:
        raise OptionError(_NO_CURVES)
    table, choices, spec, _ = open_request(data, target, spec)
    # A descent keeps a coefficient for each level of a category, so the optimum must too.
    prepared = prepare(table, replace(choices, absorbs=False))
    prepared.refuse_infinite()
    recipe = prepared.recipe
    if recipe.smooths:
        raise OptionError(_NO_CURVES)
    spec = with_named_weights(spec, recipe)
    rows = on_device(prepared.rows(TRAIN), spec.run.device)
    validation = prepared.rows(TEST) if prepared.can_validate else None

    def timed(spec: Spec) -> tuple[Fitted, float]:
        """A descent's time ends with its last epoch, before the losses of its trace are found."""
        callback, times = spec.solver.callback, []

        def note_time(epoch: Epoch) -> object:
            times.append(time.perf_counter())
            return callback and callback(epoch)

        spec = spec.replace(callback=note_time) if spec.solver.trace else spec
        with ignoring(ConvergenceWarning):
            began = time.perf_counter()
            if recipe.effects:
                fitted = absorb(rows, prepared.effects(), spec).fitted
            else:
                fitted = solve(rows, spec, shortest=False, validation=validation)
            return fitted, (times[-1] if times else time.perf_counter()) - began

    # These two runs load the kernels, which is no part of any later run's time.
    quiet = spec.replace(callback=None, verbose=False, early_stopping=False, tol=None, trace=False)
    timed(quiet), timed(quiet.replace(solver="sgd", learning_rate=1e-300, max_iter=1))
    fitted, seconds = timed(quiet)
    unidentified = np.zeros(recipe.intercept + len(recipe.names), bool)
    exact = assemble(prepared, quiet, fitted, unidentified, None, table.header.paths, True)
    (best,), histories = fitted.fits, {}
    reference = Run("auto", None, None, None, "optimum" if best.converged else "NOT converged")
    runs = [_scored(replace(reference, seconds=seconds), best, best, exact.scores)]
    roles = [role for role in (TRAIN, TEST) if role in prepared.counts]
    has_several_limits = len({run.max_iter for run in grid}) > 1
    for run in grid:
        settings = {name: value for name in COMPARED if (value := getattr(run, name)) is not None}
        try:
            fitted, seconds = timed(spec.replace(**settings))
        except DivergenceError as error:
            history, status = (
                error.history,
                f"diverged in epoch {error.epoch}: try {error.safe_rate:g}",
            )
            runs.append(replace(run, status=status))
        else:
            (fit,) = fitted.fits
            unfinished = OUT_OF_EPOCHS if fit.n_iter == run.max_iter else "stopped"
            history, status = fit.history, CONVERGED if fit.converged else unfinished
            run = replace(run, status=status, epochs=fit.n_iter, seconds=seconds)
            runs.append(_scored(run, fit, best, prepared.scores(roles, [fit])))
        histories[run.label(has_several_limits)] = replace(history, names=recipe.names)
    return Comparison(runs, histories, exact)


def _grid(given: dict[str, Any]) -> list[Run]:
    """Check the lists of settings, and return each distinct combination as a run yet to be made."""
    lists = []
    for name, value in given.items():
        is_list = np.iterable(value) and not isinstance(value, str)
        lists.append(COMPARED[name] if value is None else tuple(value) if is_list else (value,))
    if (count := math.prod(map(len, lists))) > MAX_RUNS:
        raise OptionError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    for name, values in zip(given, lists, strict=True):
        if not values:
            raise OptionError(f"{name} is an empty list, so there is nothing to compare.")
        for value in values:
            Spec.of(**{name: value})
    combinations: Any = product(*lists)
    runs = (
        Run(
            solver,
            rate,
            size if solver == "minibatch" else None,
            epochs,
            "",
            momentum=None if rate == "auto" else momentum,
            schedule=None if rate == "auto" else schedule,
        )
        for solver, rate, epochs, size, momentum, schedule in combinations
    )
    return list(dict.fromkeys(runs))


def _scored(run: Run, fit: Fit, best: Fit, scores: list[Score]) -> Run:
    optimum, (train, *tests) = best.loss + best.penalty, scores
    excess = max(fit.loss + fit.penalty - optimum, 0.0) / (abs(optimum) or 1.0)
    run = replace(run, train_mse=train.mse, train_mae=train.mae, train_pinball=train.pinball)
    for test in tests:
        run = replace(run, test_mse=test.mse, test_mae=test.mae, test_pinball=test.pinball)
    return replace(run, excess=excess)
