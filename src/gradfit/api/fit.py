"""`gradfit.fit`: from a table to a `Model`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from gradfit.api.assembly import assemble
from gradfit.api.grouped_model import GroupedModel
from gradfit.api.groups import fit_groups
from gradfit.api.identification import identified
from gradfit.api.model import Model
from gradfit.api.quantile_notes import notes_on_quantiles, with_uniqueness
from gradfit.api.request import Request, open_request
from gradfit.api.short_panels import infer_with_panels
from gradfit.api.small_designs import Outcome, SmallDesign
from gradfit.design.account import TEST, TRAIN
from gradfit.design.prepare import prepare
from gradfit.design.prepared import Prepared
from gradfit.design.terms.recipe import Recipe
from gradfit.errors import DataError, InferenceWarning, interruptible, warn
from gradfit.inference.infer import looking_ahead
from gradfit.inference.records import Inference
from gradfit.inference.restrictions import places_of
from gradfit.losses.families import SQUARED
from gradfit.options import ErrorOptions, Method, PenaltyOptions, ReadingOptions, Spec
from gradfit.options.docstrings import documented
from gradfit.options.spec import OPTIONS
from gradfit.results.result import Result
from gradfit.rows import Rows, on_device
from gradfit.runtime.arrays import Flags
from gradfit.solvers.fit import Fitted
from gradfit.solvers.solve import solve
lazy from gradfit.api.effect_notes import notes_on_effects
lazy from gradfit.api.instruments import fit_with_instruments, refuse_options_with_instruments
lazy from gradfit.api.smooth_terms import (
    fit_smooth_terms,
    refuse_options_with_curves,
    with_chosen_curves,
)
lazy from gradfit.inference.rank.intervals import refuse_too_large, with_rank_intervals
lazy from gradfit.solvers.effects.absorb import absorb, refuse_options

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
    curves: bool = False,
    missing: str | None = None,
    unseen: str | None = None,
    where: str | None = None,
    by: Any = None,
    weights: Any = None,
    frequencies: Any = None,
    holdout: Any = None,
    holdout_by: str | None = None,
    na: Any = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    header: int | None = None,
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
    data : path, glob, folder, open file, frame, dictionary of columns, array or Dask collection
        A file may be {formats}.
        An open file, binary or text, is left open. Frames include Arrow's tables and datasets, and
        a pandas Series is one row.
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
    return Model(_fit(request, None, always_score).labelled(request.header.labels))


def with_named_weights(spec: Spec, recipe: Recipe) -> Spec:
    """Penalty weights may be given by term, or by a category's name for all its levels."""
    if not isinstance(given := spec.penalty.penalty_weights, Mapping):
        return spec
    weights = [1.0] * len(names := recipe.names)
    for name, weight in given.items():
        for j in places_of(name, names):
            weights[j] = weight
    return spec.replace(penalty_weights=weights)


def _fit(
    request: Request,
    solved: Callable[[], Outcome] | None = None,
    always_score: bool = False,
    trusting: bool = True,
) -> Result:
    """Prepare the table, solve, identify the coefficients, infer their errors, and record it.

    A group that was `solved` along with others needs only the first and the last of those.
    """
    if request.choices.curves:
        request = with_chosen_curves(request)
    # A search for missing values costs a third of a large direct fit, whose sums would show one.
    trusting &= request.spec.method is Method.DIRECT and not solved
    prepared = prepare(request.table, request.choices, trusting, request.planned)
    recipe, notes = prepared.recipe, prepared.account.notes
    spec = with_named_weights(request.spec, recipe)
    if recipe.smooths or spec.table.curves:  # The refusal must not depend on what was chosen.
        refuse_options_with_curves(spec)
    if recipe.instruments:
        refuse_options_with_instruments(spec)
    if recipe.effects:
        refuse_options(spec)
    notes.extend(_notes_on_options(spec, TEST in prepared.counts))
    if spec.table.curves and not recipe.smooths:
        notes.append("The training rows show no need for curves, so the terms are straight lines.")
    try:
        with interruptible():
            if recipe.smooths:
                fitted, unidentified, inference = fit_smooth_terms(prepared, spec)
            elif recipe.instruments:
                fitted, unidentified, inference = fit_with_instruments(prepared, spec)
            else:
                fitted, unidentified, inference = _fit_plain_terms(prepared, spec, solved)
    except DataError:
        if prepared.is_trusting:
            return _fit(request, solved, always_score, trusting=False)
        prepared.refuse_infinite()  # This names the same fault by its place in the file.
        raise
    inputs = request.header.paths
    return assemble(prepared, spec, fitted, unidentified, inference, inputs, always_score)


def _fit_plain_terms(
    prepared: Prepared, spec: Spec, solved: Callable[[], Outcome] | None
) -> tuple[Fitted, Flags, Inference | None]:
    if solved:
        return _finished(prepared, solved())
    rows = cache(partial(_training_rows, prepared, spec))  # A small design may do without them.
    if by_ranks := spec.errors.se == "rank":  # Its covariances are those of the default errors.
        spec = spec.replace(se="robust")
        refuse_too_large(rows())
    if (small := SmallDesign.of(prepared, spec)) and small.finished:
        small.warn(prepared.account.rows)
        fitted, unidentified, inference = _finished(prepared, small.outcome())
    else:
        fitted, unidentified, inference = _fit_rows(rows(), prepared, spec, small)
    if inference and by_ranks:
        on_rows = small.fitted_on(rows()) if small and small.finished else fitted
        inference = with_rank_intervals(inference, rows(), on_rows, spec.run.seed)
    return fitted, unidentified, inference


def _finished(prepared: Prepared, outcome: Outcome) -> tuple[Fitted, Flags, Inference | None]:
    recipe, (fitted, inference, remarks) = prepared.recipe, outcome
    prepared.account.notes.extend(remarks)
    return fitted, np.zeros(recipe.intercept + recipe.width, bool), inference


def _training_rows(prepared: Prepared, spec: Spec) -> Rows:
    rows = on_device(prepared.rows(TRAIN), spec.run.device)
    has_bands = spec.method is Method.DIRECT and spec.model.family is not SQUARED
    return rows.for_bands() if has_bands else rows


def _fit_rows(
    rows: Rows, prepared: Prepared, spec: Spec, small: SmallDesign | None
) -> tuple[Fitted, Flags, Inference | None]:
    """Solve, unless a `small` design has, and then identify the coefficients and infer errors."""
    recipe, notes, is_direct = prepared.recipe, prepared.account.notes, spec.method is Method.DIRECT
    is_validated = prepared.can_validate and (spec.solver.early_stopping or not is_direct)
    with looking_ahead(rows, spec) if spec.errors.se else nullcontext() as null_losses:
        if absorbed := absorb(rows, prepared.effects(), spec) if recipe.effects else None:
            fitted = absorbed.fitted
        elif small and small.solved:
            fitted = small.fitted_on(rows)
        else:
            validation = prepared.rows(TEST) if is_validated else None
            fitted = solve(rows, spec, shortest=False, validation=validation)
        fitted, unidentified, remarks = identified(
            absorbed.within if absorbed else rows, fitted, recipe, spec
        )
        notes.extend(remarks)
        if absorbed:
            fitted = (absorbed := absorbed.with_slopes_of(fitted)).fitted
            notes.extend(notes_on_effects(absorbed, recipe))
        rank = rows.width - np.count_nonzero(fitted.redundant) + (absorbed.rank if absorbed else 0)
        if prepared.account.observations <= rank and not spec.penalty.is_active:
            notes.append(NO_SPARE_ROW)
            warn(NO_SPARE_ROW, InferenceWarning)
        inference = None
        if null_losses:
            inference = infer_with_panels(rows, fitted, spec, recipe, null_losses, absorbed)
    if spec.model.is_quantile:
        fitted, effects = with_uniqueness(fitted), absorbed.effects if absorbed else None
        notes.extend(notes_on_quantiles(rows, fitted, recipe, spec, effects))
    return fitted, unidentified, inference


def _notes_on_options(spec: Spec, has_holdout: bool) -> Iterator[str]:
    penalty = spec.penalty
    is_shaped = penalty.l1_ratio != 1 or penalty.penalty_weights is not None
    if penalty.alpha == 0 and (is_shaped or penalty.cv != PenaltyOptions.cv):
        yield "There is no penalty, since alpha is 0. Give a number, or cv."
    if has_holdout and spec.solver.early_stopping:
        yield "The held-out rows chose the epoch to stop at, so their scores are a little too good."
