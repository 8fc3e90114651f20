"""From fits to their standard errors, and the other numbers of a regression table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import compress

import numpy as np

from gradfit.inference.covariance.counts import counts_of
from gradfit.inference.covariance.fitted_rows import FittedRows, with_squared_weights
from gradfit.inference.covariance.least_squares import least_squares_covariance
from gradfit.inference.covariance.quantile import can_resample, quantile_covariance
from gradfit.inference.covariance.sandwich import (
    SINGLE_CLUSTER,
    SINGLE_ROW,
    Covariance,
    Covariances,
)
from gradfit.inference.kernels.rules import FEW_CLUSTERS
from gradfit.inference.r_squared import (
    Shares,
    null_losses,
    r_squared,
    r_squared_with_effects,
    reported_losses,
)
from gradfit.inference.records import FitErrors, Inference
from gradfit.inference.tails import notes_on_tail, warn_of_thin_tails
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.losses.function import pinball_loss
from gradfit.options import Method, Spec
from gradfit.rows import BandQuery, DualCheck, Rows, uncentre_coef
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import serial_blas_for
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import Basis, find_basis
from gradfit.solvers.linalg.redundancy import wide_basis
from gradfit.solvers.solution import EXACT_TOLERANCE, Solution
from gradfit.text import listed
lazy from gradfit.inference.covariance.bootstrap import bootstrap
lazy from gradfit.inference.covariance.huber import huber_covariance, with_effects_partialled
lazy from gradfit.inference.covariance.powell import OnTies, first_query, powell_densities
lazy from gradfit.inference.panel.covariance import panel_covariance

# A descent's n × gap is about its squared distance from the optimum, in standard errors. It may
# exceed the number of coefficients by this much.
CLOSE_ENOUGH = 5
# An effect is short if its levels have fewer rows than this on average.
SHORT_LEVEL = 30
# Up to this many columns, BLAS's threads would only take the cores from the passes.
NARROW = 100
# These kinds of errors pool the noise of all the rows, so a term may rest on a single one.
POOLED = ("iid", "kernel")
PENALISED = (
    "There are no standard errors: a penalty or a bound biases the estimates and picks the terms, "
    "so the usual ones would mislead."
)


def infer(
    rows: Rows,
    fitted: Fitted,
    spec: Spec,
    names: list[str],
    nulls: Callable[[], Floats],
    absorbed: Absorbed | None = None,
    categories: Sequence[Indices] = (),
) -> Inference:
    """`names` includes the intercept's, and `nulls` comes from `looking_ahead`.

    Each term that is one category has its columns in `categories`.
    """
    se, fits, seed = str(spec.errors.se), fitted.fits, spec.run.seed
    if spec.penalty.is_active:
        errors = [
            FitErrors(np.full(len(names), np.nan), None, r2, [PENALISED], within_r2)
            for r2, within_r2 in _shares(rows, fits, nulls, absorbed, seed)
        ]
        return Inference(se, "none", 1, errors, rows.label_counts)
    is_clustered, within = bool(rows.label_counts), absorbed.within if absorbed else rows
    if absorbed and not is_clustered and _needs_units(absorbed, spec):
        rows, absorbed = _in_units(rows, absorbed)
        within = absorbed.within
    basis = fitted.basis or (
        wide_basis(within, False, True) if rows.n < rows.width else find_basis(within)
    )
    data = FittedRows(
        within, basis, fits, seed, counts_of(rows, basis, absorbed, categories), absorbed
    )
    if obstacle := _obstacle(data):
        notes = [obstacle] if names else []  # A model may have effects alone.
        found = Covariances([Covariance(None, notes) for _ in fits], "none", max(data.df, 1))
    else:
        with serial_blas_for(rows.n, rows.width) if rows.width <= NARROW else nullcontext():
            found = _covariances(data, rows, absorbed, spec)
    shares = _shares(rows, fits, nulls, absorbed, seed)
    errors = [_fit_errors(data, fits[k], found.fits[k], one, names) for k, one in enumerate(shares)]
    levels = compress(data.quantiles, (one.root is not None for one in errors))
    warn_of_thin_tails(data.counts.n, data.rank, levels)
    mean_coef = mean_coef_of(within, basis) if len(fits) > 1 and data.df > 0 else None
    variance = None
    if fits[0].criterion.family is SQUARED and data.df > 0 and not (obstacle and data.rank):
        variance = fits[0].loss * rows.observations / data.df
    return Inference(
        se,
        found.method,
        found.df,
        errors,
        data.counts.clusters if is_clustered and data.clusters else (),
        samples=found.samples,
        variance=variance,
        correlation=found.correlation if len(fits) > 1 else None,
        least_squares=mean_coef,
        singletons=rows.observations - data.counts.n,
        residual_df=data.counts.df,
    )


def _needs_units(absorbed: Absorbed, spec: Spec) -> bool:
    """Tell whether errors must treat each level of the largest effect as a whole.

    The scores of a level sum to zero. Only for least squares does a factor make up for that.
    """
    levels = max(absorbed.effects.counts)
    is_short = levels >= FEW_CLUSTERS and absorbed.within.observations < SHORT_LEVEL * levels
    is_smooth = not (spec.model.is_quantile or spec.model.family is SQUARED)
    return spec.errors.se == "bootstrap" or (is_smooth and is_short)


def mean_coef_of(rows: Rows, basis: Basis | None) -> Floats:
    """Fit least squares, which is plotted beside the quantiles."""
    whole = basis if basis and basis.rows is rows else find_basis(rows)
    return least_squares(rows, whole, EXACT_TOLERANCE).coef


def _in_units(rows: Rows, absorbed: Absorbed) -> tuple[Rows, Absorbed]:
    """Make each level of the largest effect a cluster."""
    assert isinstance(rows, LocalRows)
    codes, counts = absorbed.effects
    units = (codes[counts.index(max(counts))].astype(np.int64),)
    return rows.with_labels(units), absorbed._replace(within=absorbed.within.with_labels(units))


def _shares(
    rows: Rows, fits: list[Fit], nulls: Callable[[], Floats], absorbed: Absorbed | None, seed: int
) -> list[Shares]:
    if absorbed:
        return r_squared_with_effects(rows, absorbed, fits, seed)
    return [Shares(r2) for r2 in r_squared(rows, fits, nulls())]


def _obstacle(data: FittedRows) -> str | None:
    """Say what keeps every estimator from applying, if anything does."""
    if data.df > 0 and not data.rank:
        return "No term is left to have a standard error."
    if data.df < 1:
        return "There are no residual degrees of freedom, so there are no standard errors."
    if data.clusters == 1:
        return "There is only one cluster, and clustered errors need several."
    if data.coefs[:, data.basis.redundant].any():
        return "Redundant terms share their coefficients in this descent, so they have no errors."
    close = (data.rank + CLOSE_ENOUGH) / data.rows.observations
    if max(fit.gap for fit in data.fits) > max(close, EXACT_TOLERANCE):
        return (
            "The descent stopped further from the optimum than the standard errors would allow "
            f"for. They need a gap under {close:.0e}: lower tol, or leave solver at 'auto'."
        )
    return None


def _covariances(
    data: FittedRows, rows: Rows, absorbed: Absorbed | None, spec: Spec
) -> Covariances:
    """Choose the estimator. The bootstrap starts from the robust one."""
    errors, densities, effects = spec.errors, [], absorbed.effects if absorbed else None
    se, rule = "robust" if errors.se == "bootstrap" else str(errors.se), errors.se_bandwidth
    family = data.fits[0].criterion.family
    is_panel = absorbed and spec.model.is_quantile
    match family.errors:
        case _ if absorbed and is_panel:
            found = panel_covariance(data, rows, absorbed, spec)
        case "least squares":
            found = least_squares_covariance(data, se, errors.lags, effects)
        case "quantile":
            densities = powell_densities(data, rule, _treatment_of_ties(data, str(errors.se)))
            found = quantile_covariance(data, densities, se, rule)
        case "smooth":
            if absorbed:
                data = with_effects_partialled(data, rows, absorbed, rule)
            found = huber_covariance(data, rule)
    if errors.se == "bootstrap" and not is_panel:
        found = bootstrap(data, spec, found, densities, effects)
    if absorbed and se not in POOLED:
        reason, lone = SINGLE_CLUSTER if data.clusters else SINGLE_ROW, data.counts.lone
        for covariance in found.fits:
            covariance.withheld[reason] = lone | covariance.withheld.get(
                reason, np.zeros(rows.width, bool)
            )
    return found


def _treatment_of_ties(data: FittedRows, se: str) -> OnTies:
    if se in ("robust", "bootstrap") and not can_resample(data):
        return "pass"
    return "stop" if se == "robust" else "refuse"


def _fit_errors(
    data: FittedRows, fit: Fit, covariance: Covariance, shares: Shares, names: list[str]
) -> FitErrors:
    """Take the standard errors from a covariance, and put its caveats into words."""
    if covariance.root is None:
        return FitErrors(
            np.full(len(names), np.nan), None, shares.r2, covariance.notes, shares.within
        )
    notes, withheld = list(covariance.notes), data.basis.redundant.copy()
    noted: dict[str, list[str]] = {}
    for reason, terms in covariance.withheld.items():
        if len(new := np.flatnonzero(terms & ~withheld)):
            each = "" if len(new) == 1 else "for each, "
            notes.append(f"No error for {listed(names[j] for j in new)}: {each}{reason}.")
            noted[notes[-1]] = [names[j] for j in new]
            withheld |= terms
    for reason, terms in covariance.cautions.items():
        if len(new := np.flatnonzero(terms & ~withheld)):
            notes.append(
                f"The error of {listed(names[j] for j in new)} may be far too small: {reason}."
            )
            noted[notes[-1]] = [names[j] for j in new]
    notes += notes_on_tail(data.counts.n, data.rank, fit.criterion.quantile)
    errors = np.where(withheld, np.nan, np.linalg.norm(covariance.root, axis=1))
    # A loaded model's root is contiguous, and another layout could round differently.
    return FitErrors(
        errors,
        np.ascontiguousarray(covariance.root),
        shares.r2,
        notes,
        shares.within,
        tuple(None if withheld[j] else curve for j, curve in enumerate(covariance.confidence)),
        covariance.method,
        noted_terms=noted,
    )


@contextmanager
def looking_ahead(rows: Rows, spec: Spec) -> Iterator[Callable[[], Floats]]:
    """Call `solve` and then `infer` inside this, which yields the `nulls` for `infer`.

    On a disk or a cluster, three sums then join the solver's passes: the null loss behind R²,
    X'W²X, and the band for Powell's density. Each would otherwise take a pass.
    """
    losses, scheduler = reported_losses(spec.model), rows.scheduler
    exact = spec.method is Method.DIRECT and losses[0].family is PINBALL
    exact &= not spec.penalty.is_active
    with ExitStack() as stack:
        if exact and rows.traits.pass_is_costly and rows.n > rows.width:
            stack.enter_context(scheduler.prefetching(partial(_density_query, rows, spec)))
            # The rows remember this Gram matrix, so its result need not be passed on.
            stack.enter_context(scheduler.alongside(with_squared_weights(rows).gram))
        compute = partial(null_losses, rows, losses, spec.run.seed)
        yield stack.enter_context(scheduler.alongside(compute))


def _density_query(rows: Rows, spec: Spec, check: DualCheck) -> BandQuery | None:
    """Return the band that `infer` will ask for, if the solution under check proves optimal."""
    solution = Solution(uncentre_coef(rows, check.coef), 0.0, 0.0)
    fit = Fit.exact(solution, rows, check.quantile, pinball_loss(check.quantile), 0.0)
    data = FittedRows(rows, find_basis(rows), [fit], spec.run.seed)
    return first_query(data, spec.errors.se_bandwidth)
