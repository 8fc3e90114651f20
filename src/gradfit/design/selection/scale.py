"""The scale of y on which an additive model has the best quantiles.

Quantiles pass through a rising transform exactly, so each scale is judged on that of y itself.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.design.selection.pilot import Pilot
from gradfit.design.terms.scales import Scale, scaled, unscaled
from gradfit.runtime.arrays import Floats

# Another scale must gain this many standard errors over that of y.
SIGNIFICANT = 2.0
# It must gain this share of the loss over any milder one, since it magnifies large errors more.
LEAST_GAIN = 0.005


def best_scale(pilot: Pilot, y: Floats, quantiles: Sequence[float], least: float) -> Scale | None:
    """`least` is the least y that will be fitted, which need not be in the sample."""
    scales = [Scale("sqrt"), Scale("log")] if least > 0 else [Scale("sqrt")] if least == 0 else []
    plain, best, to_beat = pinball_losses(pilot, y, quantiles, None), None, 0.0
    for scale in scales:
        gains = plain - pinball_losses(pilot, y, quantiles, scale)
        chance = SIGNIFICANT * gains.std() / len(y) ** 0.5
        if gains.mean() > max(chance, to_beat + LEAST_GAIN * plain.mean()):
            best, to_beat = scale, gains.mean()
    return best


def pinball_losses(
    pilot: Pilot, y: Floats, quantiles: Sequence[float], scale: Scale | None
) -> Floats:
    """Return each row's loss, where the residuals differ only in their spread."""
    z, levels = scaled(y, scale), np.array(quantiles)[:, None]
    fitted = pilot.fitted(z)
    spreads = pilot.spreads(z - fitted)
    offsets = np.quantile((z - fitted) / spreads, levels)
    errors = y - unscaled(np.clip(fitted + offsets * spreads, z.min(), z.max()), scale)
    return pilot.weights * np.sum(errors * (levels - (errors < 0)), axis=0)


def slopes_of(z: Floats, scale: Scale | None) -> Floats:
    """Return how fast y changes at these values of the scale, up to a common factor."""
    if scale is None:
        return np.ones(len(z))
    return np.exp(z - z.max()) if scale.name == "log" else z + z.mean() / 10
