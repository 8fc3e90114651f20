"""The last step of `gradfit.fit`: score and calibrate the solver's fits, and record it all."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np

from gradfit.design.account import CALIBRATION, SET_ASIDE, TEST, TRAIN
from gradfit.design.matrix import Design
from gradfit.design.prepared import Prepared
from gradfit.design.terms.scales import scaled
from gradfit.errors import UnseenWarning, warn
from gradfit.history import History
from gradfit.inference.intervals import (
    calibrate,
    level_holds,
    nested_pairs,
    shortfalls,
    usual_level,
)
from gradfit.inference.records import Calibration, Inference
from gradfit.options import Method, Spec
from gradfit.results.column_sizes import ColumnSizes
from gradfit.results.coverage import Coverage, IntervalScore, calibrated_bounds, interval_tally
from gradfit.results.curves import spread_of
from gradfit.results.original_scale import learn_retransformation
from gradfit.results.result import (
    PenaltySettings,
    Result,
    SolverName,
    Training,
    quantiles_of,
)
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.fit import Fit, Fitted
from gradfit.version import __version__

# A shortfall in coverage within this many standard errors is put down to chance.
CHANCE = 3


def assemble(
    prepared: Prepared,
    spec: Spec,
    fitted: Fitted,
    unidentified: Flags,
    inference: Inference | None,
    inputs: Iterable[Path],
    always_score: bool,
) -> Result:
    """`unidentified` has a flag for the intercept, if there is one, and then for each column.

    Without a holdout, the training rows are scored only if `always_score`.
    """
    recipe, fits, penalty = prepared.recipe, fitted.fits, spec.penalty
    terms = recipe.names
    if np.count_nonzero(unused := fitted.redundant):
        unused = unused & ~np.any([fit.coef for fit in fits], axis=0)
        unidentified = unidentified.copy()
        unidentified[recipe.intercept :] &= ~unused
    names = ["Intercept"] * recipe.intercept + terms
    if len(prepared.counts) > 1 and (averaged := prepared.averaged).rows:
        noun = " or ".join(word for role, word in SET_ASIDE.items() if role in prepared.counts)
        prepared.account.notes.append(note := averaged.as_averaged(f"{noun} row"))
        warn(note, UnseenWarning)
    calibration, coverage = None, None
    if CALIBRATION in prepared.counts:
        is_by_time = spec.table.holdout_by is not None or spec.table.cutoff is not None
        calibration, coverage = _calibration(prepared, fits, is_by_time)
    settings = PenaltySettings(
        float(penalty.l1_ratio), bool(penalty.positive), bool(spec.solver.standardize)
    )
    scored = [TRAIN, TEST] if TEST in prepared.counts else [TRAIN] * always_score
    plotted = [TRAIN, TEST] if prepared.can_validate else [TRAIN]
    weights = penalty.penalty_weights
    is_direct = spec.method is Method.DIRECT or bool(recipe.smooths)
    if inference and inference.clusters:
        inference = replace(inference, cluster_names=tuple(prepared.cluster_names))
    return Result(
        version=__version__,
        target=recipe.target.text if recipe.target else "y",
        loss=fitted.fits[0].criterion.name,
        solver="direct" if is_direct else _solver_name(spec),
        terms=terms,
        redundant=list(compress(terms, unused.tolist())),
        unidentified=list(compress(names, unidentified.tolist())),
        fits=[_recorded(fit, terms, is_direct) for fit in fits],
        scores=prepared.scores(scored, fits),
        data=prepared.account,
        recipe=recipe,
        inference=inference,
        calibration=calibration,
        coverage=coverage,
        column_sizes=ColumnSizes.of(fitted),
        spread=spread_of(recipe, fitted),
        penalty=settings if penalty.is_active else None,
        retransformation=learn_retransformation(recipe, fits, prepared.each),
        row_choices=prepared.row_choices,
        training=Training(
            tuple(path.resolve() for path in inputs),
            {role: prepared.plotted(role) for role in plotted},
            fits[0].criterion,
            np.asarray(weights, float) if penalty.is_active and weights is not None else None,
            prepared.training_rows(),
        ),
    )


def _solver_name(spec: Spec) -> SolverName:
    is_batch = spec.solver.solver == "auto" and spec.method is Method.TEXTBOOK
    return "batch" if is_batch else cast(SolverName, spec.solver.solver)


def _recorded(fit: Fit, terms: list[str], is_direct: bool) -> Fit:
    """Leave out what no file holds, so that a fresh model and a loaded one are alike."""
    if fit.criterion.user_loss is not None:
        fit = replace(fit, criterion=replace(fit.criterion, user_loss=None))
    if not is_direct:
        return fit.named(terms)
    history = History.unrecorded(fit.loss, fit.intercept, fit.coef, terms)
    return replace(fit, history=history, path=fit.path and replace(fit.path, terms=terms))


def _calibration(
    prepared: Prepared, fits: list[Fit], holds_out_latest: bool
) -> tuple[Calibration, Coverage | None]:
    """Calibrate the intervals, try them on any held-out rows, and note how they did."""
    quantiles, scale = quantiles_of(fits), prepared.recipe.scale

    def conformity_scores(rows: Design) -> Floats:
        return shortfalls(scaled(rows.predictions(fits), scale), rows.response, quantiles)

    def tally(rows: Design) -> Floats:
        bounds = calibrated_bounds(rows.predictions(fits), scale, quantiles, calibration, level)
        return interval_tally(rows.y, bounds)

    series = prepared.series(CALIBRATION, conformity_scores, len(nested_pairs(quantiles)))
    calibration = calibrate(series, prepared.counts[CALIBRATION], quantiles)
    calibration, level = replace(calibration, is_scaled=bool(scale)), usual_level(quantiles)
    if TEST not in prepared.counts or not level_holds(calibration, level):
        return calibration, None
    score = IntervalScore.of(level, prepared.each({TEST: tally})[TEST])
    coverage = Coverage(level, score.rows, score.coverage, score.width)
    prepared.account.notes.append(coverage.described("the held-out rows"))
    std_error = math.sqrt(level * (1 - level) * (1 / score.rows + 1 / calibration.rows))
    if holds_out_latest and score.coverage < level - CHANCE * std_error:
        prepared.account.notes.append(
            "The coverage is further below the level than chance explains: the latest rows differ "
            "from those that calibrated the intervals. Fit on recent rows, or add terms for the "
            "trend or the season."
        )
    return calibration, coverage
