"""`gradfit.compare`: run a grid of descents on one table, beside the exact optimum."""

import math
import time
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from gradfit.api.fit import with_named_weights
from gradfit.api.request import open_request
from gradfit.design.account import TEST, TRAIN
from gradfit.design.prepare import prepare
from gradfit.design.prepared import Prepared
from gradfit.display.comparison import Comparison, Run
from gradfit.errors import (
    ConvergenceWarning,
    DivergenceError,
    OptionError,
    UnseenWarning,
    ignoring,
    interruptible,
    warn,
)
from gradfit.options import Spec
from gradfit.options.sections import COMPARED
from gradfit.rows import on_device
from gradfit.solvers.fit import Fit
from gradfit.solvers.solve import solve
lazy from gradfit.solvers.effects.absorb import absorb

MAX_RUNS = 1000
_NO_CURVES = "compare runs descents, which cannot learn the stiffness of a curve. Use bs(x, df=8)."


@interruptible()
def compare(data: Any, target: Any, *, holdout: Any = 0.2, **options: Any) -> Comparison:
    """Run every combination of solvers, learning rates, epochs and batch sizes.

    Parameters
    ----------
    data, target, holdout, **options
        As in `gradfit.fit`, except that `solver`, `learning_rate`, `max_iter` and `batch_size` may
        be lists. By default all three descents run for up to 100 epochs at the rates "auto", 0.01
        and 0.1, and a seeded 20% of the rows is held out.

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
    spec = Spec.of(holdout=holdout, **options)
    if len(spec.model.quantiles) > 1:
        raise OptionError("compare takes one quantile.")
    if spec.penalty.alpha == "cv":
        raise OptionError("compare takes a number for alpha. gradfit.fit can choose one.")
    if spec.table.curves:
        raise OptionError(_NO_CURVES)
    table, choices, spec = open_request(data, target, spec)
    # A descent keeps a coefficient for each level of a category, so the optimum must too.
    prepared = prepare(table, replace(choices, absorbs=False))
    prepared.refuse_infinite()
    if (averaged := prepared.averaged).rows:
        warn(averaged.as_averaged("held-out row"), UnseenWarning)
    recipe, account = prepared.recipe, prepared.account
    if recipe.smooths:
        raise OptionError(_NO_CURVES)
    spec = with_named_weights(spec, recipe.names)
    rows = on_device(prepared.rows(TRAIN), spec.run.device)
    validation = prepared.rows(TEST) if prepared.can_validate else None

    def timed(spec: Spec) -> tuple[Fit, float]:
        with ignoring(ConvergenceWarning):
            began = time.perf_counter()
            if recipe.effects:
                (fit,) = absorb(rows, prepared.effects(), spec).fitted.fits
            else:
                (fit,) = solve(rows, spec, shortest=False, validation=validation).fits
            return fit, time.perf_counter() - began

    # These two runs load the kernels, which is no part of any later run's time.
    quiet = spec.replace(callback=None, verbose=False, early_stopping=False, tol=None)
    timed(quiet), timed(quiet.replace(solver="sgd", learning_rate=1e-300, max_iter=1))
    best, seconds = timed(quiet)
    optimum = best.loss + best.penalty
    reference = Run("auto", None, None, None, "optimum" if best.converged else "NOT converged")
    runs = [_scored(replace(reference, seconds=seconds), best, optimum, prepared)]
    histories, diverged = {}, []
    for run in grid:
        label = run.solver + f" of {run.batch_size}" * bool(run.batch_size)
        label += f", rate {run.learning_rate}"
        label += f", {run.max_iter} epochs" * any(other.max_iter != run.max_iter for other in grid)
        settings = {name: value for name in COMPARED if (value := getattr(run, name)) is not None}
        try:
            fit, seconds = timed(spec.replace(**settings))
        except DivergenceError as error:
            status = f"diverged in epoch {error.epoch}: try {error.safe_rate:g}"
            runs.append(replace(run, status=status))
            diverged.append(label)
            continue
        unfinished = "out of epochs" if fit.n_iter == run.max_iter else "stopped"
        status = "converged" if fit.converged else unfinished
        run = replace(run, status=status, epochs=fit.n_iter, seconds=seconds)
        runs.append(_scored(run, fit, optimum, prepared))
        histories[label] = replace(fit.history, names=recipe.names)
    name = recipe.target.text if recipe.target else "y"
    heading = f"{name}: {account.rows:,} training rows and {account.rows_held_out:,} test rows"
    return Comparison(runs, histories, optimum, heading, tuple(diverged))


def _grid(given: dict[str, Any]) -> list[Run]:
    """Check the lists of settings, and return each distinct combination as a run yet to be made."""
    lists = []
    for name, value in given.items():
        is_list = np.iterable(value) and not isinstance(value, str)
        lists.append(COMPARED[name] if value is None else tuple(value) if is_list else (value,))
    if (count := math.prod(map(len, lists))) > MAX_RUNS:
        raise OptionError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    for name, values in zip(given, lists, strict=True):
        for value in values:
            Spec.of(**{name: value})
    combinations: Any = product(*lists)
    runs = (
        Run(solver, rate, size if solver == "minibatch" else None, epochs, "")
        for solver, rate, epochs, size in combinations
    )
    return list(dict.fromkeys(runs))


def _scored(run: Run, fit: Fit, optimum: float, prepared: Prepared) -> Run:
    roles = [role for role in (TRAIN, TEST) if role in prepared.counts]
    train, *tests = prepared.scores(roles, [fit])
    excess = max(fit.loss + fit.penalty - optimum, 0.0) / (abs(optimum) or 1.0)
    run = replace(run, train_mse=train.mse, train_mae=train.mae, excess=excess)
    return replace(run, test_mse=tests[0].mse, test_mae=tests[0].mae) if tests else run
