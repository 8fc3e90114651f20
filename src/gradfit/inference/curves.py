"""Standard errors of a fit with curves.

The covariance is A⁻¹(M + B)A⁻¹, where A is the penalised Hessian and M is the meat of the usual
sandwich. B allows for the bias of smoothing, so that a band holds its level on average across a
curve (Marra and Wood 2012). It takes the curve to be as rough as the data leave plausible, since a
bend that was smoothed away is still a bias. Surfaces and the largest shrunk category have the
Bayesian vA⁻¹ instead, for noise of one variance v.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from gradfit.errors import OptionError
from gradfit.inference.covariance.clustered import clusters_in_words, note_few_clusters
from gradfit.inference.covariance.clusters import Block, clusters_and_cells, sum_by_cluster
from gradfit.inference.covariance.counts import Counts, counts_of, lone_columns
from gradfit.inference.covariance.sandwich import SINGLE_CLUSTER, SINGLE_ROW, Covariance
from gradfit.inference.r_squared import (
    Shares,
    null_losses,
    r_squared,
    r_squared_with_effects,
    reported_losses,
)
from gradfit.inference.records import FitErrors, Inference
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.options import Spec
from gradfit.rows import Rows
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.curves.coordinates import Placed, plain_columns
from gradfit.solvers.curves.equations import Factor
from gradfit.solvers.curves.fit import Curves
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.linalg.cholesky import cholesky
from gradfit.text import listed
lazy from gradfit.inference.curve_ties import reaching_corners

# This share of a curve's plausible bias is added to its variance. Real curves are smoother than the
# penalty supposes, and with all of it their bands would cover 99% or more.
BIAS = 0.14
# The knots keep their covariance if all the fits together have at most this many coefficients.
WHOLE = 300
# The fits keep their joint covariance if they have at most this many coefficients in it.
JOINT = 300
# Each variance grows by this share for a Cholesky factor, since a curve's knots have a fixed mean.
RIDGE = 1e-11


def refuse_errors(spec: Spec) -> None:
    is_squared = spec.model.family is SQUARED
    if (se := spec.errors.se) not in (None, "robust") and not (is_squared and se == "iid"):
        raise OptionError(
            f"With s(...) terms, se must be None or 'robust', or for least squares 'iid', not "
            f"{se!r}. Robust errors can be clustered."
        )


def infer_curves(
    rows: Rows, curves: Curves, spec: Spec, names: list[str], absorbed: Absorbed | None
) -> tuple[Fitted, Inference]:
    """Return the fits with their curves' errors, and the errors of the other terms."""
    coordinates = curves.working.objective.coordinates
    fits, se = curves.fitted.fits, str(spec.errors.se)
    plain = plain_columns([term.smooth for term, *_ in coordinates.terms], rows)
    counts, shares = counts_of(rows, curves.plain, absorbed), _shares(rows, fits, spec, absorbed)
    spent = np.array([factor.df[coordinates.free :].sum() for factor in curves.factors])
    clusters, df = min(counts.clusters, default=0), counts.df - spent.max()
    if df < 1 or clusters == 1:
        cause = "is only one cluster" if clusters == 1 else "are no residual degrees of freedom"
        notes = [f"There {cause}, so there are no standard errors."]
        errors = [
            FitErrors(np.full(rows.width, np.nan), None, r2, notes, part) for r2, part in shares
        ]
        return curves.fitted, Inference(se, "none", 1, errors, ())
    kept = np.arange(rows.width) if rows.width * len(fits) <= WHOLE else plain
    banded = [one.columns for one in coordinates.terms if _has_sandwich(one, coordinates.levels)]
    columns = np.unique(np.concatenate([kept, *(np.arange(rows.width)[span] for span in banded)]))
    with serial_blas():
        sandwich = _Sandwich(absorbed.within if absorbed else rows, curves, spec, counts, spent)
        variances, covariances = sandwich.covariances(columns, columns.searchsorted(kept))
        banded_fits = [_with_bands(curves, k, columns, own) for k, own in enumerate(variances)]
    withheld, notes = _withheld(rows, curves, plain, se, names)
    if clusters:
        note_few_clusters(Covariance(None, notes), clusters, withheld)
    errors, roots = [], _roots(covariances, len(fits), may_be_indefinite=len(counts.clusters) > 1)
    for own, (r2, within_r2) in zip(roots, shares, strict=True):
        std_error, root = np.full(rows.width, np.nan), np.zeros((rows.width, own.shape[1]))
        std_error[kept], root[kept] = np.linalg.norm(own, axis=1), own
        errors.append(FitErrors(np.where(withheld, np.nan, std_error), root, r2, notes, within_r2))
    if spec.model.family is PINBALL and spec.model.bandwidth == "auto":
        errors = reaching_corners(errors, rows, curves, plain, counts, spec.run.seed)
    return curves.fitted._replace(fits=banded_fits), Inference(
        se,
        sandwich.method,
        clusters - 1 if clusters else int(df),
        errors,
        counts.clusters,
        samples=clusters or None,
        variance=fits[0].loss * rows.n / df if spec.model.family is SQUARED else None,
        correlation=sandwich.correlation if len(fits) > len(covariances) else None,
    )


def _shares(rows: Rows, fits: list[Fit], spec: Spec, absorbed: Absorbed | None) -> list[Shares]:
    if absorbed:
        return r_squared_with_effects(rows, absorbed, fits, spec.run.seed)
    nulls = null_losses(rows, reported_losses(spec.model), spec.run.seed)
    return list(map(Shares, r_squared(rows, fits, nulls)))


def _withheld(
    rows: Rows, curves: Curves, plain: Indices, se: str, names: list[str]
) -> tuple[Flags, list[str]]:
    """Flag the plain columns that have no error. The fit has taken up all a lone one's noise."""
    withheld, lone = np.zeros((2, rows.width), bool)
    withheld[plain] = curves.plain.redundant
    if se != "iid" and len(plain) > rows.has_intercept:
        some = rows.select_columns(plain)
        lone[plain] = lone_columns(some.recentred(np.zeros(len(plain)), 0.0))
    if not (lone := lone & ~withheld).any():
        return withheld, []
    terms = listed(compress(names, lone))
    reason = SINGLE_CLUSTER if rows.label_counts else SINGLE_ROW
    each = "for each, " if lone.sum() > 1 else ""
    return withheld | lone, [f"No error for {terms}: {each}{reason}."]


def _with_bands(curves: Curves, k: int, columns: Indices, variances: Floats) -> Fit:
    """`variances` are those of these columns. Any other term takes the noise as even."""
    coordinates, fit, smooths = curves.working.objective.coordinates, curves.fitted.fits[k], []
    for smooth, one in zip(fit.smooths, coordinates.terms, strict=True):
        if _has_sandwich(one, coordinates.levels):
            own = variances[columns.searchsorted(one.columns.start) :][: one.term.size]
        else:
            even = _even_variances(curves.factors[k], one, curves.means, coordinates.levels)
            own = curves.estimates[k].variance * even
        smooths.append(replace(smooth, std_errors=np.sqrt(own.clip(0))))
    return replace(fit, smooths=tuple(smooths))


def _has_sandwich(placed: Placed, levels: range) -> bool:
    lines = sum(axis.kind != "levels" for axis in placed.term.smooth.axes)
    return lines < 2 and placed.columns.start not in levels


def _even_variances(factor: Factor, placed: Placed, means: Floats, levels: range) -> Floats:
    """Return the diagonal of A⁻¹ for a term's values less their mean."""
    term, columns, places = placed
    if columns.start not in levels:
        root = term.expand(factor.root[:, places].T.astype(np.float64))
        root -= means[columns] @ root
        return np.einsum("ij,ij->i", root, root)
    shares = np.zeros(len(factor.precision))
    shares[places] = means[columns]
    with_mean = factor.solve(shares)
    return (factor.variances[places] - 2 * with_mean[places] + shares @ with_mean).clip(0)


def _bias_roots(curves: Curves, k: int) -> Floats:
    """Return the roots of the diagonal matrix B. Levels are as the penalty supposes."""
    working, one, factor = curves.working, curves.estimates[k], curves.factors[k]
    coef, variances = one.working_coef(factor), factor.precision.copy()
    plausible = working.penalties.plausible(one.stiffness.values, factor, coef, one.variance)
    for term, _, places in working.objective.coordinates.terms:
        if all(axis.kind != "levels" for axis in term.smooth.axes):
            variances[places] *= BIAS * variances[places] / plausible[places]
    return np.sqrt(one.variance * variances)


def _roots(covariances: list[Floats], fits: int, may_be_indefinite: bool) -> list[Floats]:
    """Return each fit's root, from its own covariance or from one of them all."""
    roots = []
    for covariance in covariances:
        scales = np.sqrt(covariance.diagonal().clip(0))
        units = np.where(scales > 0, scales, 1)
        correlation, ridge = covariance / np.outer(units, units), np.full(len(units), RIDGE)
        if may_be_indefinite:
            values, vectors = np.linalg.eigh(correlation)
            root = vectors * np.sqrt(values.clip(0))
        else:
            root = cholesky(correlation + np.diag(ridge), ridge / 2).triangle()
        roots.append(scales[:, None] * root)
    return np.split(roots[0], fits) if len(roots) < fits else roots


class _Sandwich:
    def __init__(
        self, rows: Rows, curves: Curves, spec: Spec, counts: Counts, spent: Floats
    ) -> None:
        self._rows, self._curves, estimates = rows, curves, curves.estimates
        self._objective = objective = curves.working.objective
        self._coefs = np.array([one.coef for one in estimates])
        # A fit's meat is the square of its size, times a Gram matrix or the clusters' own meat.
        self._sizes = np.sqrt(counts.n / (counts.df - spent)) / [one.curvature for one in estimates]
        self.correlation, self._gram = np.ones((len(spent), len(spent))), curves.gram
        self.method, loss = "robust, with the bias of smoothing", estimates[0].loss
        if rows.label_counts:
            self.method = f"clustered, in {clusters_in_words(counts.clusters)}"
            growth = counts.cluster_factor * counts.clustered_df / (counts.clustered_df - spent)
            self._sizes = np.sqrt(growth) / [one.curvature for one in estimates]
        elif spec.errors.se == "iid":
            self.method = "classical (iid), with the bias of smoothing"
            self._sizes *= 2 * math.sqrt(curves.fitted.fits[0].loss * rows.total_weight / counts.n)
        elif spec.model.is_quantile:  # Its slopes have the same variance in every row.
            residuals = curves.working.residuals(estimates)
            slopes = np.array(
                [e.loss.derivatives(r.values) for e, r in zip(estimates, residuals, strict=True)]
            )
            products = slopes @ slopes.T / slopes.shape[1]
            sizes = np.sqrt(products.diagonal())
            self.correlation = products / np.outer(sizes, sizes).clip(1e-300)
            self._sizes *= sizes
            if rows.is_weighted:
                (self._gram,) = objective.grams(self._coefs[:0], lambda w, *_: [w * w])
        else:
            (self._gram,) = objective.grams(
                self._coefs, lambda w, values, _: [(w * loss.derivatives(values[0])) ** 2]
            )

    def covariances(self, columns: Indices, kept: Indices) -> tuple[Floats, list[Floats]]:
        """Return each fit's variances for these columns, and the covariance of the `kept` ones."""
        curves, forms = self._curves, self._forms(columns)
        count = len(curves.factors)

        def influence(k: int) -> tuple[Floats, Floats]:
            moves = curves.factors[k].solve(forms)
            return self._sizes[k] * moves, _bias_roots(curves, k)[:, None] * moves

        moves, biases = zip(*map_tasks(influence, count, self._rows.n_jobs), strict=True)
        groups = [list(range(count))] if count * len(kept) <= JOINT else [[k] for k in range(count)]
        variances = np.zeros((count, len(columns)))
        covariances = [np.zeros((len(group) * len(kept),) * 2) for group in groups]
        for left, right in chain(self._meats(moves), [(biases, biases)]):
            variances += [np.einsum("ij,ij->j", a, b) for a, b in zip(left, right, strict=True)]
            for covariance, group in zip(covariances, groups, strict=True):
                a, b = (np.hstack([side[k].take(kept, 1) for k in group]) for side in (left, right))
                covariance += a.T @ b
        return variances, covariances

    def _forms(self, columns: Indices) -> Floats:
        """Return the combinations of the coordinates that are these of the user's coefficients."""
        rows, means, coordinates = self._rows, self._curves.means, self._objective.coordinates
        forms = np.zeros((rows.width, len(columns)))
        forms[columns, np.arange(len(columns))] = 1
        if rows.has_intercept:
            forms[:, 0] -= rows.centres
        for _, span, _ in coordinates.terms:
            forms[span, (columns >= span.start) & (columns < span.stop)] -= means[span, None]
            if rows.has_intercept:
                forms[span, 0] += means[span]
        return coordinates.reduce(forms)

    def _meats(
        self, moves: Sequence[Floats]
    ) -> Iterator[tuple[Sequence[Floats], Sequence[Floats]]]:
        """Yield pairs of matrices for each fit, whose products add up to the sandwich."""
        rows, coordinates, spread = self._rows, self._objective.coordinates, self._objective.spread
        if not rows.label_counts:
            yield moves, map_tasks(lambda k: self._gram.times(moves[k]), len(moves), rows.n_jobs)
            return
        raw, losses = coordinates.expand(self._coefs.T).T, [e.loss for e in self._curves.estimates]

        def slopes(block: Block) -> Floats:
            residuals = block.residuals(raw)
            if spread:
                y, less_logs = block.residuals(np.array([0 * spread.coef, spread.coef]))
                residuals /= spread.from_logs(y - less_logs)
            return np.array(
                [loss.derivatives(own) for loss, own in zip(losses, residuals, strict=True)]
            )

        moves = list(map(coordinates.expand, moves))
        for clusters in clusters_and_cells(rows):
            sums = sum_by_cluster(rows, clusters, len(losses), slopes)
            parts = [sums[:, k, :-1] @ own for k, own in enumerate(moves)]
            yield parts, [clusters.sign * part for part in parts]
