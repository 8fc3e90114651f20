"""The scale of y on which an additive model has the best quantiles.

Quantiles pass through a rising transform exactly, so each scale is judged on that of y itself.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.design.selection.pilot import Pilot
from gradfit.design.terms.scales import Scale, scaled, unscaled
from gradfit.runtime.arrays import Floats

# Another scale must gain so many standard errors over that of y, and this share of the loss.
SIGNIFICANT, LEAST_GAIN = 2.0, 0.003


def best_scale(pilot: Pilot, y: Floats, quantiles: Sequence[float], least: float) -> Scale:
    """`least` is the least y that will be fitted, which need not be in the sample."""
    if least < 0:
        return None
    scales: list[Scale] = ["sqrt", "log"] if least > 0 else ["sqrt"]
    plain = _losses(pilot, y, quantiles, None)
    gains = {scale: plain - _losses(pilot, y, quantiles, scale) for scale in scales}
    best = max(scales, key=lambda scale: gains[scale].sum())
    chance = SIGNIFICANT * gains[best].std() * np.sqrt(len(y))
    return best if gains[best].sum() > max(chance, LEAST_GAIN * plain.sum()) else None


def _losses(pilot: Pilot, y: Floats, quantiles: Sequence[float], scale: Scale) -> Floats:
    """Return each row's pinball loss, where the residuals differ only in their spread."""
    z, levels = scaled(y, scale), np.array(quantiles)[:, None]
    fitted = pilot.fitted(z)
    spreads = pilot.spreads(z - fitted)
    offsets = np.quantile((z - fitted) / spreads, levels)
    errors = y - unscaled(np.clip(fitted + offsets * spreads, z.min(), z.max()), scale)
    return pilot.weights * np.sum(errors * (levels - (errors < 0)), axis=0)


def slopes_of(z: Floats, scale: Scale) -> Floats:
    """Return how fast y changes at these values of the scale, up to a common factor."""
    if scale is None:
        return np.ones(len(z))
    return np.exp(z - z.max()) if scale == "log" else z + z.mean() / 10
