"""`gradfit.fit`: from a table to a `Model`."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from gradfit.api.assembly import assemble
from gradfit.api.grouped_model import GroupedModel
from gradfit.api.groups import fit_groups
from gradfit.api.identification import identified
from gradfit.api.model import Model
from gradfit.api.request import Request, open_request
from gradfit.design.account import TEST, TRAIN
from gradfit.errors import DataError, InferenceWarning, interruptible, warn
from gradfit.inference.ahead import looking_ahead
from gradfit.inference.errors import infer
from gradfit.inference.restrictions import places_of
from gradfit.options import ErrorOptions, Method, PenaltyOptions, ReadingOptions, Spec
from gradfit.options.docstrings import documented
from gradfit.options.spec import OPTIONS
from gradfit.results.result import Result
from gradfit.rows.storage import on_device
from gradfit.solvers.solve import solve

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
        return GroupedModel(fit_groups(request, partial(_fit, always_score=always_score)))
    return Model(_fit(request, always_score))


def with_named_weights(spec: Spec, names: list[str]) -> Spec:
    """Penalty weights may be given by term, or by a category's name for all its levels."""
    if not isinstance(given := spec.penalty.penalty_weights, Mapping):
        return spec
    weights = [1.0] * len(names)
    for name, weight in given.items():
        for j in places_of(name, names):
            weights[j] = weight
    return spec.replace(penalty_weights=weights)


def _fit(request: Request, always_score: bool) -> Result:
    prepared, errors = request.prepared(), request.spec.errors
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
            rows = on_device(prepared.rows(TRAIN), spec.run.device)
            watched = tests and (spec.solver.early_stopping or not direct)
            validation = prepared.rows(TEST) if watched else None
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
    inputs = request.header.paths
    return assemble(prepared, spec, fitted, unidentified, inference, inputs, always_score)
