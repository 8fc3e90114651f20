"""Huber's (1967) sandwich, for any loss that has a slope: Huber's, a smoothed one or a user's."""

import math

import numpy as np

from gradfit.inference.clusters import Bread, clustered
from gradfit.inference.density import WINDOW, bandwidth
from gradfit.inference.frame import Estimates, Frame, Refusal, inverse_of, root_of
from gradfit.inference.leverage import mark_lone_rows
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.interior_point import typical_size

# The span over which a slope's rise is taken where it has no kink, beside the typical residual.
SHORT_SPAN = 1e-5


def smooth_errors(frame: Frame, rule: str) -> Estimates:
    rows, criteria = frame.rows, [fit.criterion for fit in frame.fits]
    sample = frame.residuals(frame.sample)
    spans = [_span(frame, k, residuals, rule) for k, residuals in enumerate(sample)]

    def work(block: Subset) -> Floats:
        grams = []
        for criterion, residuals, span in zip(criteria, frame.residuals(block), spans, strict=True):
            rises = criterion.slopes(residuals + span) - criterion.slopes(residuals - span)
            scores = block.weights * criterion.slopes(residuals)
            factors = block.weights * rises / (2 * span), scores**2
            grams.append([frame.gram_of(block.X, own) for own in factors])
        return np.array(grams)

    grams, breads = frame.total(work), []
    for k, (curvature, meat) in enumerate(grams):
        bread: Bread | Refusal
        if np.median(np.abs(sample[k])) <= frame.on_plane[k] or not meat.trace():
            bread = Refusal("Most rows lie on the fit, so there is no noise to take errors from.")
        elif np.linalg.eigvalsh(curvature)[0] <= -1e-9 * curvature.trace():
            bread = Refusal(
                "The loss does not curve upwards at the fit, so the sandwich does not apply."
            )
        else:
            usual = meat.trace() * frame.rank / curvature.trace() ** 2
            bread = Bread(inverse_of(curvature), usual, criteria[k].slopes)
        breads.append(bread)
    if rows.clusters:
        return clustered(frame, breads, "robust (sandwich)")
    fits = []
    for bread, (_, meat) in zip(breads, grams, strict=True):
        if isinstance(bread, Refusal):
            fits.append(bread.estimate)
        else:
            root = root_of(meat * rows.n / frame.df)
            fits.append(
                mark_lone_rows(frame, frame.estimate(bread.inverse, root, bread.usual), root)
            )
    # The slopes of smoothed quantiles are all but independent of x, as the exact ones are.
    slopes = np.array([each.slopes(own) for each, own in zip(criteria, sample, strict=True)])
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + math.ulp(0)
    return Estimates(fits, "robust (sandwich)", frame.df, slopes @ slopes.T)


def _span(frame: Frame, k: int, residuals: Floats, rule: str) -> float:
    """A kink, or a bend that holds few rows, has its curvature measured over a wider window."""
    criterion, span = frame.fits[k].criterion, SHORT_SPAN * (typical_size(residuals) or 1.0)
    if criterion.has_kink or criterion.width:
        share = min(WINDOW / 1.5 * bandwidth(criterion.quantile, frame.effective_rows, rule), 0.6)
        window = np.quantile(np.abs(residuals), min(share + frame.rank / frame.rows.n, 1))
        span = max(span, float(window) - 2 * criterion.width)
    return span
