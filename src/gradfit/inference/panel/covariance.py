"""The sandwich of an exact or smoothed quantile with fixed effects.

With the effects profiled out, the loss is convex in the slopes and is a sum over units, however
short they are. So the covariance is H⁻¹MH⁻¹, with the H of `curvature.py` and the M of `meat.py`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.inference.covariance.clustered import (
    HELD_VALUES,
    JOINT_VALUES,
    clusters_in_words,
    note_few_clusters,
)
from gradfit.inference.covariance.clusters import ways_of
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.lattice import FLAG_ROWS, Lattice, target_step
from gradfit.inference.covariance.multiway import MADE_DEFINITE, meat_roots
from gradfit.inference.covariance.sandwich import (
    Bread,
    Covariance,
    Covariances,
    Refusal,
    root_of,
    sandwich,
)
from gradfit.inference.covariance.steps import Ties, with_steps
from gradfit.inference.kernels.rules import FEW_IN_EFFECT
from gradfit.inference.panel.bias import allowing_for_bias, scale_of
from gradfit.inference.panel.curvature import Curvature, curvature_of
from gradfit.inference.panel.design import Panel
from gradfit.inference.panel.meat import ClusterSums, UnitMeat, score_columns
from gradfit.inference.panel.ties import ties_of
from gradfit.options import Spec
from gradfit.rows import Rows
from gradfit.rows.effects import residuals_of
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import serial_blas
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.quantile.program import typical_size
lazy from gradfit.inference.covariance.bootstrap import bootstrap

METHOD = "robust (panel sandwich)"
# A residual counts as zero under this share of the target's typical size within the levels.
ZERO_RESIDUAL = 1e-7


class _Measured(NamedTuple):
    """What one fit gives the sandwich. Its arrays are as long as the rows."""

    bread: Bread
    curvature: Curvature
    columns: Floats
    duals: Floats


def panel_covariance(data: FittedRows, rows: Rows, absorbed: Absorbed, spec: Spec) -> Covariances:
    """`data` has the rows less their fit on the effects, and `rows` are the raw ones."""
    assert isinstance(rows, LocalRows)
    with serial_blas():
        panel = Panel(data, rows, absorbed)
        fits = _Fits(panel, absorbed)
        found = _clustered(panel, fits) if data.clusters else _unclustered(panel, fits)
        fits.note_narrow_smoothing(found)
        scale = scale_of(panel)
    if is_bootstrap := spec.errors.se == "bootstrap":
        for k, ties in fits.ties.items():  # The note makes the bootstrap give percentiles.
            found.fits[k].notes = with_steps(data, k, found.fits[k], ties).notes
        found = bootstrap(data, spec, found, [], absorbed.effects)
    for k, quantile in enumerate(data.quantiles):
        steps = fits.ties[k].corners.steps if k in fits.ties else 0.0
        found.fits[k] = allowing_for_bias(found.fits[k], scale, quantile, panel.periods, steps)
        if k in fits.ties and not is_bootstrap:
            found.fits[k] = with_steps(data, k, found.fits[k], fits.ties[k])
    return found


class _Fits:
    """Measures the fits one at a time, and keeps only what is small."""

    def __init__(self, panel: Panel, absorbed: Absorbed) -> None:
        self._panel, self._absorbed = panel, absorbed
        self.ties = dict[int, Ties]()
        # Each estimator replaces these for the fits that it is given.
        self.covariances = [Covariance(None) for _ in panel.data.fits]

    @cached_property
    def _lattice(self) -> Lattice:
        panel = self._panel
        step = target_step(panel.sample(self._absorbed.y))
        return Lattice.of(panel.rows.sample(FLAG_ROWS, panel.data.seed), step)

    def __iter__(self) -> Iterator[tuple[int, _Measured]]:
        panel, data, absorbed = self._panel, self._panel.data, self._absorbed
        size = typical_size(panel.sample(panel.noise))
        rounding = 1e-13 * typical_size(panel.sample(absorbed.y))
        for k, fit in enumerate(data.fits):
            loss, residuals = (
                fit.criterion,
                residuals_of(panel.rows, absorbed.effects, fit.coef, fit.effects),
            )
            duals = absorbed.duals[k] if loss.has_kink else loss.derivatives(residuals)
            zero = ZERO_RESIDUAL * size + rounding + data.residual_rounding[k]
            curvature = curvature_of(panel, loss, residuals, duals, zero)
            if isinstance(curvature, Refusal):
                self.covariances[k].notes.append(curvature.reason)
                continue
            usual = float(
                (np.linalg.norm(panel.score_weights * duals) / curvature.weights.sum()) ** 2
            )
            bread = Bread(curvature.inverse_hessian, usual, loss.derivatives)
            if loss.has_kink and (
                ties := ties_of(
                    panel, duals, loss.quantile, bread.inverse_hessian, self._lattice, zero
                )
            ):
                self.ties[k] = ties
            yield k, _Measured(bread, curvature, score_columns(panel, curvature), duals)

    def note_narrow_smoothing(self, found: Covariances) -> None:
        step = self._lattice.step
        for fit, covariance in zip(self._panel.data.fits, found.fits, strict=True):
            loss = fit.criterion
            if covariance.root is not None and not loss.has_kink and loss.width < step / 4:
                covariance.notes.append(
                    f"The target moves in steps of about {step:.3g}, and the bandwidth is "
                    "far less. If the terms are discrete too, their estimates keep to those steps "
                    "and the errors mislead. Set bandwidth to about one step."
                )


def _unclustered(panel: Panel, fits: _Fits) -> Covariances:
    """The duals are all but independent of x, so theirs is the correlation between the fits."""
    data, meat = panel.data, UnitMeat(panel)
    scores = np.zeros((len(data.fits), panel.rows.n if len(data.fits) > 1 else 0))
    for k, (bread, _, columns, duals) in fits:
        fits.covariances[k] = sandwich(data, bread, root_of(meat.of(columns, duals)))
        if scores.size:
            np.multiply(panel.score_weights, duals, out=scores[k])
            scores[k] /= np.linalg.norm(scores[k])
    return Covariances(fits.covariances, METHOD, data.df, scores @ scores.T)


def _clustered(panel: Panel, fits: _Fits) -> Covariances:
    data, ways, batch = panel.data, ClusterSums(panel), dict[int, tuple[Bread, list[Floats]]]()
    size = len(data.fits) * data.rank
    is_joint = len(data.fits) == 1 or (
        size**2 <= JOINT_VALUES and size * sum(ways.sizes) <= max(HELD_VALUES, panel.X.size)
    )
    shares = (panel.shares(panel.rows.labels[way], count) for way, count in ways_of(data.rows))
    is_fragile = np.any([np.vecdot(part, part) > 1 / FEW_IN_EFFECT for part in shares], axis=0)

    def conclude() -> None:
        breads, sums = zip(*batch.values(), strict=True)
        meat = np.zeros(())
        for sign, parts in zip(ways.signs, zip(*sums, strict=True), strict=True):
            meat = meat + sign * ((stacked := np.vstack(parts)) @ stacked.T)
        to_user = data.to_user[~data.counts.lone]
        roots = meat_roots(meat, [to_user @ bread.inverse_hessian for bread in breads])
        for k, bread, (root, was_fixed) in zip(batch, breads, roots, strict=True):
            covariance = fits.covariances[k] = sandwich(data, bread, root)
            covariance.notes += [MADE_DEFINITE] * was_fixed
            note_few_clusters(covariance, data.clusters, is_fragile)
        batch.clear()

    for k, (bread, curvature, columns, duals) in fits:
        batch[k] = bread, list(ways.of(columns, duals, curvature))
        if not is_joint:
            conclude()
    if batch:
        conclude()
    method = f"{METHOD}, jackknifed in {clusters_in_words(data.counts.clusters)}"
    joint = np.ones((len(data.fits), len(data.fits))) if is_joint else None
    return Covariances(fits.covariances, method, data.clusters - 1, joint, data.clusters)
