"""`gradfit.fit`: from a table to a `Model`."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from gradfit.api.grouped_model import GroupedModel
from gradfit.api.groups import fit_groups
from gradfit.api.identification import identified
from gradfit.api.model import Model
from gradfit.api.request import Request, open_request
from gradfit.design.matrix import Design, predictions_at
from gradfit.design.planning import seems_complete
from gradfit.design.prepared import CALIBRATION, TEST, TRAIN, Prepared
from gradfit.errors import DataError, InferenceWarning, interruptible, warn
from gradfit.inference.ahead import looking_ahead
from gradfit.inference.errors import infer
from gradfit.inference.intervals import (
    calibrate,
    calibrated,
    level_holds,
    nested_pairs,
    shortfalls,
    usual_level,
)
from gradfit.inference.records import Calibration
from gradfit.inference.restrictions import places_of
from gradfit.options import ErrorOptions, Method, PenaltyOptions, ReadingOptions, Spec
from gradfit.options.docstrings import documented
from gradfit.options.spec import OPTIONS
from gradfit.results.prediction import interval_score, interval_tally
from gradfit.results.result import (
    Record,
    SavedCoverage,
    SavedFit,
    SavedHistory,
    SavedPath,
    SavedPenalty,
)
from gradfit.rows.storage import on_device
from gradfit.runtime.arrays import Floats
from gradfit.solvers.solve import Fit, solve
from gradfit.tables.table import Table
from gradfit.version import __version__

# Standard errors within which a shortfall in coverage is put down to chance.
CHANCE = 3
NO_SPARE_ROW = (
    "There are no more rows than coefficients, so any target would be fitted perfectly, and the "
    "fit says nothing about other rows. Use fewer terms, or a penalty such as alpha='cv'."
)


@documented
def fit(
    data: Any,
    target: Any,
    *,
    quantile: Any = None,
    features: Any = None,
    drop: Any = None,
    categorical: Any = None,
    where: str | None = None,
    by: Any = None,
    weights: Any = None,
    holdout: float | None = None,
    holdout_by: str | None = None,
    na: Any = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    first_year: int | None = None,
    encoding: str | None = None,
    verbatim: Any = None,
    any_case: Any = None,
    keep_totals: bool = ReadingOptions.keep_totals,
    se: str | None = ErrorOptions.se,
    cluster: Any = None,
    se_bandwidth: str = ErrorOptions.se_bandwidth,
    draws: int = ErrorOptions.draws,
    lags: int | None = None,
    calibrate: float | None = None,
    memory: str | float | None = None,
    scheduler: Any = None,
    **options: Any,
) -> Model | GroupedModel:
    """Fit least squares, or quantiles, to a table as it is.

    Parameters
    ----------
    data : path, glob, folder, data frame, dictionary of columns, array or Dask collection
        A file may be CSV or TSV (gzipped too), Parquet, xlsx, xls or Stata's dta.
    target : str or array
        A column, to be explained by all the usable others; a formula; or the values themselves.
    {options}
    **options
        Any option of `LinearRegression` or `QuantileRegression`, such as `solver`, `loss` or
        `alpha`.

    Examples
    --------
    >>> import gradfit
    >>> homes = gradfit.datasets.homes()
    >>> model = gradfit.fit(homes, "price", quantile=[0.1, 0.9], holdout=0.2)
    >>> model.converged_, model.predict(homes).shape
    (True, (5000, 2))
    """
    named = {name: value for name, value in locals().items() if name in OPTIONS}
    return fit_table(open_request(data, target, Spec.of(**named, **options)))


def fit_table(request: Request, always_score: bool = False) -> Model | GroupedModel:
    if request.choices.by:
        return fit_groups(request, partial(_fit, always_score=always_score, complete=False))
    # Looking for missing values can take as long as the fit, which would come across them anyway.
    table, direct = request.table, request.spec.method is Method.DIRECT
    if direct and isinstance(table, Table) and seems_complete(table, request.choices):
        with suppress(DataError):
            return _fit(request, always_score, complete=True)
    return _fit(request, always_score, complete=False)


def with_named_weights(spec: Spec, names: list[str]) -> Spec:
    """Penalty weights may be given by term, or by a category's name for all its levels."""
    if not isinstance(given := spec.penalty.penalty_weights, Mapping):
        return spec
    weights = [1.0] * len(names)
    for name, weight in given.items():
        for j in places_of(name, names):
            weights[j] = weight
    return spec.replace(penalty_weights=weights)


def _fit(request: Request, always_score: bool, complete: bool) -> Model:
    prepared, errors = request.prepared(complete), request.spec.errors
    recipe, account, tests = prepared.recipe, prepared.account, TEST in prepared.counts
    spec = with_named_weights(request.spec, recipe.names)
    fixed_rate, direct = spec.method is Method.TEXTBOOK, spec.method is Method.DIRECT
    if spec.penalty.alpha == 0 and (
        spec.penalty.l1_ratio != 1
        or spec.penalty.penalty_weights is not None
        or spec.penalty.cv != PenaltyOptions.cv
    ):
        account.notes.append("There is no penalty, since alpha is 0. Give a number, or cv.")
    if tests and spec.solver.early_stopping:
        account.notes.append(
            "The held-out rows chose the epoch to stop at, so their scores are a little too good."
        )
    with interruptible(), ExitStack() as stack:
        try:
            rows = on_device(prepared.rows(TRAIN, spec.run.n_jobs), spec.run.device)
            watched = tests and (spec.solver.early_stopping or not direct)
            validation = prepared.rows(TEST, spec.run.n_jobs) if watched else None
            if errors.se:
                baselines = stack.enter_context(looking_ahead(rows, spec, errors))
            fitted = solve(rows, spec, shortest=False, validation=validation)
        except DataError:
            stack.close()
            prepared.refuse_infinite()  # The same fault, with its place in the file.
            raise
        terms = ["Intercept"] * recipe.intercept + recipe.names
        unidentified = np.zeros(len(terms), bool)
        if not spec.penalty.is_active:
            fitted, unidentified, notes = identified(
                rows, fitted, recipe, fixed_rate, spec.solver.tol
            )
            account.notes.extend(notes)
            if account.rows <= len(terms) - np.count_nonzero(fitted.redundant):
                account.notes.append(NO_SPARE_ROW)
                warn(NO_SPARE_ROW, InferenceWarning)
        inference = infer(rows, fitted, spec, errors, terms, baselines) if errors.se else None
    names = recipe.names
    unused = fitted.redundant & ~np.any([fit.coef for fit in fitted.fits], axis=0)
    unidentified[recipe.intercept :] &= ~unused
    solver: Any = "batch" if spec.solver.solver == "auto" and fixed_rate else spec.solver.solver
    loss: Any = spec.model.loss if isinstance(spec.model.loss, str) else "custom"
    if spec.model.quantile is not None:
        loss = spec.model.smoothing or "pinball"
    scored = [TRAIN, TEST] if tests else [TRAIN] * always_score
    calibration, coverage = None, None
    if CALIBRATION in prepared.counts:
        calibration, coverage = _calibration(
            prepared, fitted.fits, bool(request.choices.holdout_by)
        )
    record = Record(
        gradfit_version=__version__,
        target=recipe.target.text if recipe.target else "y",
        loss=loss,
        solver="direct" if direct else solver,
        terms=names,
        redundant=[names[j] for j in np.flatnonzero(unused)],
        fits=[_saved(fit, with_history=not direct) for fit in fitted.fits],
        scores=prepared.scores(scored, fitted.fits),
        data=account,
        recipe=recipe,
        inference=inference,
        penalty=SavedPenalty(
            float(spec.penalty.l1_ratio), bool(spec.penalty.positive), bool(spec.solver.standardize)
        )
        if spec.penalty.is_active
        else None,
        calibration=calibration,
        unidentified=[terms[j] for j in np.flatnonzero(unidentified)],
        coverage=coverage,
    )
    inputs = [path.resolve() for path in request.header.paths]
    samples = {role: prepared.plotted(role) for role in (TRAIN, TEST) if role in prepared.counts}
    return Model(record, samples, fitted.fits[0].criterion, inputs, spec.penalty.penalty_weights)


def _calibration(
    prepared: Prepared, fits: list[Fit], latest: bool
) -> tuple[Calibration, SavedCoverage | None]:
    """`latest` says whether the held-out rows are the latest, and not random ones."""
    quantiles = [fit.quantile for fit in fits if fit.quantile is not None]

    def scores(rows: Design) -> Floats:
        return shortfalls(predictions_at(rows.X, len(rows.y), fits), rows.y, quantiles)

    def tested(rows: Design) -> Floats:
        predictions = predictions_at(rows.X, len(rows.y), fits)
        return interval_tally(rows.y, calibrated(predictions, quantiles, calibration, level))

    series = prepared.series(CALIBRATION, scores, len(nested_pairs(quantiles)))
    calibration = calibrate(series, prepared.counts[CALIBRATION], quantiles)
    level = usual_level(quantiles)
    if TEST not in prepared.counts or not level_holds(calibration, level):
        return calibration, None
    score = interval_score(level, prepared.each({TEST: tested})[TEST])
    coverage = SavedCoverage(level, score.rows, score.coverage, score.width)
    prepared.account.notes.append(coverage.described("the held-out rows"))
    noise = math.sqrt(level * (1 - level) * (1 / score.rows + 1 / calibration.rows))
    if latest and score.coverage < level - CHANCE * noise:
        prepared.account.notes.append(
            "The coverage is further below the level than chance explains: the latest rows differ "
            "from those that calibrated the intervals. Fit on recent rows, or add terms for the "
            "trend or the season."
        )
    return calibration, coverage


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _saved(fit: Fit, with_history: bool) -> SavedFit:
    epochs, history = fit.history.epochs, None
    if with_history:
        history = SavedHistory(
            [float(epoch.loss) for epoch in epochs],
            [_finite(epoch.validation_loss) for epoch in epochs],
            [_finite(epoch.step) for epoch in epochs],
            [epoch.seconds for epoch in epochs],
            [[epoch.intercept, *epoch.coef.tolist()] for epoch in epochs],
            fit.history.start.tolist(),
            fit.history.updates.tolist(),
        )
    coef, width = fit.coef.tolist(), float(fit.criterion.width) or None
    return SavedFit(
        fit.quantile,
        fit.intercept,
        coef,
        fit.loss,
        _finite(fit.gap),
        fit.converged,
        fit.n_iter,
        width,
        history,
        fit.alpha,
        fit.penalty,
        SavedPath.of(fit.path) if fit.path else None,
    )
