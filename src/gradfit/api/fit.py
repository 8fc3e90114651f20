"""`gradfit.fit`: from a table to a `Model`."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.api.grouped_model import GroupedModel
from gradfit.api.groups import fit_groups
from gradfit.api.identification import identified
from gradfit.api.model import Model
from gradfit.api.request import Request, open_for_fit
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
from gradfit.options import Options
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
from gradfit.solvers.solve import Fit, fit_rows, is_direct
from gradfit.tables.table import Table
from gradfit.version import __version__

# Standard errors within which a shortfall in coverage is put down to chance.
CHANCE = 3
NO_SPARE_ROW = (
    "There are no more rows than coefficients, so any target would be fitted perfectly, and the "
    "fit says nothing about other rows. Use fewer terms, or a penalty such as alpha='cv'."
)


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
    keep_totals: bool = False,
    se: str | None = "robust",
    cluster: Any = None,
    se_bandwidth: str = "hall-sheather",
    draws: int = 200,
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
    quantile : float or list of floats, optional
        Without it the fit is least squares.
    features, drop, categorical : str or list of str, optional
        The only columns to use; columns to leave out; and numbers to treat as levels.
    where : str, optional
        Use only the rows that meet this, such as `"age >= 18 and region == 'South'"`.
    by : str or list of str, optional
        Fit each group of rows with the same values in these columns, and return a `GroupedModel`.
    weights : str or array, optional
    holdout : float, optional
        The share of the rows to keep out of the fit, and to score.
    holdout_by : str, optional
        Hold out the rows that are latest in this column, not random ones.
    na : str, number or list, optional
        More spellings of a missing value.
    sheet : str or int, optional
        A workbook's sheet, by its name or its number from 1.
    decimal : {".", ","}, optional
    date_order : {"dmy", "mdy"}, optional
    encoding : str, optional
        These three settle what a file leaves in doubt.
    first_year : int, optional
        The earliest year that two digits can stand for, such as 1930.
    verbatim : str or list of str, optional
        Columns whose levels are taken as they are written: case matters, and NA is a level.
    any_case : str or list of str, optional
        Columns whose levels are the same in any case.
    keep_totals : bool, default False
        Fit the rows that would be skipped as totals.
    se : str or None, default "robust"
        The standard errors: "robust" or "bootstrap"; for least squares also "iid", "hc3" and
        "hac"; for exact quantiles also "iid", "nid" and "kernel". None skips them.
    cluster : str or array, optional
        Rows with the same value here may depend on one another.
    se_bandwidth : {"hall-sheather", "bofinger"}, default "hall-sheather"
        The rule for the window in which a quantile's density is measured.
    draws : int, default 200
        Of the bootstrap.
    lags : int, optional
        For "hac", with the rows in the order of time. It follows the number of rows unless given.
    calibrate : float, optional
        The share of the training rows to set aside, so that prediction intervals hold their level.
    memory : str or number of bytes, optional
        The most for the whole process, such as "4GB". Files that need more are read in blocks.
        It is 60% of the free memory unless given.
    scheduler : address or Dask client, optional
        Have this cluster's workers read and fit the files.
    **options
        Any option of `LinearRegression` or `QuantileRegression`, such as `solver`, `loss` or
        `alpha`. `penalty_weights` may be a dictionary by term.

    Examples
    --------
    >>> import gradfit
    >>> homes = gradfit.datasets.homes()
    >>> model = gradfit.fit(homes, "price", quantile=[0.1, 0.9], holdout=0.2)
    >>> model.converged_, model.predict(homes).shape
    (True, (5000, 2))
    """
    given = {
        name: value for name, value in locals().items() if name not in ("data", "target", "options")
    }
    return fit_table(open_for_fit(data, target, given | options))


def fit_table(request: Request, always_score: bool = False) -> Model | GroupedModel:
    if request.choices.by:
        return fit_groups(request, partial(_fit, always_score=always_score, complete=False))
    # Looking for missing values can take as long as the fit, which would come across them anyway.
    table, direct = request.table, is_direct(request.options)
    if direct and isinstance(table, Table) and seems_complete(table, request.choices):
        with suppress(DataError):
            return _fit(request, always_score, complete=True)
    return _fit(request, always_score, complete=False)


def with_named_weights(options: Options, names: list[str]) -> Options:
    """Penalty weights may be given by term, or by a category's name for all its levels."""
    if not isinstance(given := options.penalty_weights, Mapping):
        return options
    weights: list[Any] = [1.0] * len(names)
    for name, weight in given.items():
        for j in places_of(name, names):
            weights[j] = weight
    return replace(options, penalty_weights=weights, random_state=options.seed)


def _fit(request: Request, always_score: bool, complete: bool) -> Model:
    prepared, errors = request.prepared(complete), request.errors
    recipe, account, tests = prepared.recipe, prepared.account, TEST in prepared.counts
    options = with_named_weights(request.options, recipe.names)
    fixed_rate = options.learning_rate != "auto"
    if options.alpha == 0 and (
        options.l1_ratio != 1 or options.penalty_weights is not None or options.cv != Options.cv
    ):
        account.notes.append("There is no penalty, since alpha is 0. Give a number, or cv.")
    if tests and options.early_stopping:
        account.notes.append(
            "The held-out rows chose the epoch to stop at, so their scores are a little too good."
        )
    with interruptible(), ExitStack() as stack:
        try:
            rows = on_device(prepared.rows(TRAIN, options.n_jobs), options.device)
            watched = tests and (options.early_stopping or not is_direct(options))
            validation = prepared.rows(TEST, options.n_jobs) if watched else None
            if errors.se:
                baselines = stack.enter_context(looking_ahead(rows, options, errors))
            fitted = fit_rows(rows, options, shortest=False, validation=validation)
        except DataError:
            stack.close()
            prepared.refuse_infinite()  # The same fault, with its place in the file.
            raise
        terms = ["Intercept"] * recipe.intercept + recipe.names
        unidentified = np.zeros(len(terms), bool)
        if not options.penalised:
            fitted, unidentified, notes = identified(rows, fitted, recipe, fixed_rate, options.tol)
            account.notes.extend(notes)
            if account.rows <= len(terms) - np.count_nonzero(fitted.redundant):
                account.notes.append(NO_SPARE_ROW)
                warn(NO_SPARE_ROW, InferenceWarning)
        inference = infer(rows, fitted, options, errors, terms, baselines) if errors.se else None
    names = recipe.names
    unused = fitted.redundant & ~np.any([fit.coef for fit in fitted.fits], axis=0)
    unidentified[recipe.intercept :] &= ~unused
    solver: Any = "batch" if options.solver == "auto" and fixed_rate else options.solver
    loss: Any = options.loss if isinstance(options.loss, str) else "custom"
    if options.quantile is not None:
        loss = options.smoothing or "pinball"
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
        solver="direct" if is_direct(options) else solver,
        terms=names,
        redundant=[names[j] for j in np.flatnonzero(unused)],
        fits=[_saved(fit, with_history=not is_direct(options)) for fit in fitted.fits],
        scores=prepared.scores(scored, fitted.fits),
        data=account,
        recipe=recipe,
        inference=inference,
        penalty=SavedPenalty(
            float(options.l1_ratio), bool(options.positive), bool(options.standardize)
        )
        if options.penalised
        else None,
        calibration=calibration,
        unidentified=[terms[j] for j in np.flatnonzero(unidentified)],
        coverage=coverage,
    )
    inputs = [path.resolve() for path in request.header.paths]
    samples = {role: prepared.plotted(role) for role in (TRAIN, TEST) if role in prepared.counts}
    return Model(record, samples, fitted.fits[0].criterion, inputs, options.penalty_weights)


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
