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
from gradfit.design.prepared import Prepared
from gradfit.display.comparison import Comparison, Run
from gradfit.errors import ConvergenceWarning, DivergenceError, OptionError, ignoring, interruptible
from gradfit.options import Spec
from gradfit.options.sections import COMPARED
from gradfit.rows.storage import on_device
from gradfit.solvers.solve import Fit, solve

MAX_RUNS = 1000


@interruptible()
def compare(data: Any, target: Any, *, holdout: float | None = 0.2, **options: Any) -> Comparison:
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
    grid = [_values(options.pop(name, None), default) for name, default in COMPARED.items()]
    if math.prod(map(len, grid)) > MAX_RUNS:
        raise OptionError(
            f"The grid has {math.prod(map(len, grid)):,} runs, and the limit is {MAX_RUNS:,}."
        )
    for name, values in zip(COMPARED, grid, strict=True):
        for value in values:
            Spec.of(**{name: value})
    spec = Spec.of(holdout=holdout, **options)
    if len(spec.model.quantiles) > 1:
        raise OptionError("compare takes one quantile.")
    request = open_request(data, target, spec)
    prepared = request.prepared()
    prepared.refuse_infinite()
    recipe, account = prepared.recipe, prepared.account
    shared = with_named_weights(request.spec, recipe.names)
    if shared.penalty.alpha == "cv":
        raise OptionError("compare takes a number for alpha. gradfit.fit can choose one.")
    rows = on_device(prepared.rows(TRAIN), shared.run.device)
    validation = prepared.rows(TEST) if TEST in prepared.counts else None

    def run(spec: Spec) -> tuple[Fit, float]:
        with ignoring(ConvergenceWarning):
            began = time.perf_counter()
            fitted = solve(rows, spec, shortest=False, validation=validation)
            return fitted.fits[0], time.perf_counter() - began

    def measured(row: Run, fit: Fit, seconds: float) -> Run:
        (train_mse, train_mae), (test_mse, test_mae) = _errors(fit, prepared)
        excess = max(fit.loss + fit.penalty - optimum, 0.0) / (abs(optimum) or 1.0)
        return replace(
            row,
            train_mse=train_mse,
            test_mse=test_mse,
            train_mae=train_mae,
            test_mae=test_mae,
            seconds=seconds,
            excess=excess,
        )

    # Loading or compiling the kernels is no part of any run's time.
    quiet = shared.replace(callback=None, verbose=False, early_stopping=False, tol=None)
    run(quiet), run(quiet.replace(solver="sgd", learning_rate=1e-300, max_iter=1))
    best, seconds = run(quiet)
    optimum = best.loss + best.penalty
    reference = Run("auto", None, None, None, "optimum" if best.converged else "NOT converged")
    runs, histories = [measured(reference, best, seconds)], {}
    diverged = []
    settings = (
        (solver, rate, epochs, size if solver == "minibatch" else None)
        for solver, rate, epochs, size in product(*grid)
    )
    for solver, rate, epochs, size in dict.fromkeys(settings):
        row = Run(solver, rate, size, epochs, "")
        label = f"{solver}{f' of {size}' if size else ''}, rate {rate}" + (
            f", {epochs} epochs" if len(grid[2]) > 1 else ""
        )
        try:
            fit, seconds = run(
                shared.replace(
                    solver=solver, learning_rate=rate, max_iter=epochs, batch_size=size or 1
                )
            )
        except DivergenceError as error:
            runs.append(
                replace(row, status=f"diverged in epoch {error.epoch}: try {error.safe_rate:g}")
            )
            diverged.append(label)
            continue
        status = (
            "converged" if fit.converged else "out of epochs" if fit.n_iter == epochs else "stopped"
        )
        runs.append(measured(replace(row, status=status, epochs=fit.n_iter), fit, seconds))
        histories[label] = replace(fit.history, names=recipe.names)
    name = recipe.target.text if recipe.target else "y"
    heading = f"{name}: {account.rows:,} training rows and {account.rows_held_out:,} test rows"
    return Comparison(runs, histories, optimum, heading, tuple(diverged))


def _values(given: Any, default: tuple[Any, ...]) -> tuple[Any, ...]:
    if given is None:
        return default
    return tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)


def _errors(fit: Fit, prepared: Prepared) -> list[tuple[Any, Any]]:
    """On the training rows and on the test rows."""
    scores = prepared.scores([role for role in (TRAIN, TEST) if role in prepared.counts], [fit])
    return [*((own.mse, own.mae) for own in scores), (None, None)][:2]
