"""Standard errors of a fit with curves.

The covariance is A⁻¹(M + vS)A⁻¹. A is the penalised Hessian, M is the meat of the usual sandwich,
S is the penalty and v is the variance of the noise. The second term allows for the bias of
smoothing, so that a band holds its level on average across a curve (Marra and Wood 2012).
Surfaces and the largest shrunk category take the noise as even, for which this is vA⁻¹.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from gradfit.errors import OptionError
from gradfit.inference.covariance.clustered import clusters_in_words, note_few_clusters
from gradfit.inference.covariance.clusters import Block, clusters_and_cells, sum_by_cluster
from gradfit.inference.covariance.sandwich import Covariance
from gradfit.inference.r_squared import r_squared
from gradfit.inference.records import FitErrors, Inference
from gradfit.losses.families import SQUARED
from gradfit.options import Spec
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.curves.coordinates import Placed, plain_columns
from gradfit.solvers.curves.equations import Factor
from gradfit.solvers.curves.fit import Curves
from gradfit.solvers.fit import Fitted

BIAS = 0.5
# The knots keep their covariance if all the fits together have at most this many coefficients.
WHOLE = 300
# The fits keep their joint covariance if they have at most this many coefficients in it.
JOINT = 300


def refuse_errors(spec: Spec) -> None:
    is_squared = spec.model.family is SQUARED
    if (se := spec.errors.se) not in (None, "robust") and not (is_squared and se == "iid"):
        raise OptionError(
            f"With s(...) terms, se must be None or 'robust', or for least squares 'iid', not "
            f"{se!r}. Robust errors can be clustered."
        )


def infer_curves(
    rows: Rows, curves: Curves, spec: Spec, nulls: Callable[[], Floats]
) -> tuple[Fitted, Inference]:
    """Return the fits with their curves' errors, and the errors of the other terms."""
    coordinates, fits = curves.working.objective.coordinates, curves.fitted.fits
    plain = plain_columns([term.smooth for term, *_ in coordinates.terms], rows)
    kept = np.arange(rows.width) if rows.width * len(fits) <= WHOLE else plain
    dfs = [rows.n - factor.df.sum() for factor in curves.factors]
    clusters, notes = min(rows.label_counts, default=0), list[str]()
    if min(dfs) < 1 or clusters == 1:
        cause = "is only one cluster" if clusters == 1 else "are no residual degrees of freedom"
        notes = [f"There {cause}, so there are no standard errors."]
        shares = r_squared(rows, fits, nulls())
        errors = [FitErrors(np.full(rows.width, np.nan), None, r2, notes) for r2 in shares]
        return curves.fitted, Inference(str(spec.errors.se), "none", 1, errors, ())
    with serial_blas():
        sandwich = _Sandwich(rows, curves, spec, dfs)
        banded = [one for one in coordinates.terms if _has_sandwich(one, coordinates.levels)]
        columns = np.concatenate([kept, *(np.arange(rows.width)[one.columns] for one in banded)])
        columns = np.unique(columns)
        variances, covariances = sandwich.covariances(columns, columns.searchsorted(kept))
    roots = _roots(covariances, len(fits))
    if clusters:
        note_few_clusters(Covariance(None, notes), clusters, np.zeros(rows.width, bool))
    withheld = np.append(np.zeros(int(rows.has_intercept), bool), curves.fitted.redundant)
    banded_fits, errors = [], []
    for k, (fit, r2) in enumerate(zip(fits, r_squared(rows, fits, nulls()), strict=True)):
        deviations, root = np.empty(rows.width), np.zeros((rows.width, roots[k].shape[1]))
        for one in coordinates.terms:
            if not _has_sandwich(one, coordinates.levels):
                even = _even_variances(curves.factors[k], one, curves.means, coordinates.levels)
                deviations[one.columns] = np.sqrt(curves.estimates[k].variance * even)
        deviations[columns], root[kept] = np.sqrt(variances[k].clip(0)), roots[k]
        smooths = [
            replace(smooth, std_errors=deviations[one.columns])
            for smooth, one in zip(fit.smooths, coordinates.terms, strict=True)
        ]
        banded_fits.append(replace(fit, smooths=tuple(smooths)))
        std_error = np.full(rows.width, np.nan)
        std_error[kept] = np.linalg.norm(roots[k], axis=1)
        errors.append(FitErrors(np.where(withheld, np.nan, std_error), root, r2, notes))
    is_joint, is_squared = len(fits) > 1 and len(covariances) == 1, spec.model.family is SQUARED
    return curves.fitted._replace(fits=banded_fits), Inference(
        str(spec.errors.se),
        sandwich.method,
        clusters - 1 if clusters else int(min(dfs)),
        errors,
        rows.label_counts,
        samples=clusters or None,
        variance=fits[0].loss * rows.n / dfs[0] if is_squared else None,
        correlation=sandwich.correlation if is_joint else None,
    )


def _has_sandwich(placed: Placed, levels: range) -> bool:
    lines = sum(axis.kind != "levels" for axis in placed.term.smooth.axes)
    return lines < 2 and placed.columns.start not in levels


def _even_variances(factor: Factor, placed: Placed, means: Floats, levels: range) -> Floats:
    """Return the diagonal of A⁻¹ for a term's values less their mean."""
    term, columns, places = placed
    if columns.start not in levels:
        root = term.expand(factor.root[:, places].T)
        root -= means[columns] @ root
        return np.einsum("ij,ij->i", root, root)
    shares = np.zeros(len(factor.precision))
    shares[places] = means[columns]
    with_mean = factor.solve(shares)
    return (factor.variances[places] - 2 * with_mean[places] + shares @ with_mean).clip(0)


def _roots(covariances: list[Floats], fits: int) -> list[Floats]:
    """Return each fit's root, from its own covariance or from one of them all."""
    roots = []
    for covariance in covariances:
        scales = np.sqrt(covariance.diagonal().clip(0))
        units = np.where(scales > 0, scales, 1)
        values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
        roots.append(scales[:, None] * vectors * np.sqrt(values.clip(0)))
    return np.split(roots[0], fits) if len(roots) < fits else roots


class _Sandwich:
    def __init__(self, rows: Rows, curves: Curves, spec: Spec, dfs: Sequence[float]) -> None:
        self._rows, self._curves, estimates = rows, curves, curves.estimates
        self._objective = objective = curves.working.objective
        self._coefs = np.array([one.coef for one in estimates])
        # A fit's meat is the square of its size, times a Gram matrix or the clusters' own meat.
        self._sizes = np.sqrt(rows.n / np.array(dfs)) / [one.curvature for one in estimates]
        self.correlation, self._gram = np.ones((len(dfs), len(dfs))), curves.gram
        self.method, loss = "robust, with the bias of smoothing", estimates[0].loss
        if rows.label_counts:
            self.method = f"clustered, in {clusters_in_words(rows.label_counts)}"
            self._sizes *= (1 - 1 / min(rows.label_counts)) ** -0.5
        elif spec.errors.se == "iid":
            self.method = "classical (iid), with the bias of smoothing"
            self._sizes *= 2 * curves.fitted.fits[0].loss ** 0.5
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
            one, factor = curves.estimates[k], curves.factors[k]
            plausible = curves.working.penalties.plausible(
                one.stiffness.values, factor, one.working_coef(factor), one.variance
            )
            shares = factor.precision / np.sqrt(np.where(plausible > 0, plausible, np.inf))
            moves = factor.solve(forms)
            return self._sizes[k] * moves, math.sqrt(BIAS * one.variance) * shares[:, None] * moves

        moves, biases = zip(*map_tasks(influence, count, self._rows.n_jobs), strict=True)
        groups = [list(range(count))] if count * len(kept) <= JOINT else [[k] for k in range(count)]
        variances = np.zeros((count, len(columns)))
        covariances = [np.zeros((len(group) * len(kept),) * 2) for group in groups]
        for left, right in chain(self._meats(moves), [(biases, biases)]):
            variances += [np.einsum("ij,ij->j", a, b) for a, b in zip(left, right, strict=True)]
            for covariance, group in zip(covariances, groups, strict=True):
                a, b = (np.hstack([side[k][:, kept] for k in group]) for side in (left, right))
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
