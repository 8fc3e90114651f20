"""Loss formulas, each a function of one residual, y − prediction."""

import math

from gradfit.runtime.compiled.jit import helper

# Beyond this many bandwidths a smoothed loss is the pinball loss to rounding, and needs no `exp`.
GAUSSIAN_REACH, SIGMOID_REACH = 8.5, 42.0


@helper
def pinball_slope(residual: float, quantile: float) -> float:
    return quantile - (residual <= 0)


@helper
def pinball(residual: float, quantile: float) -> float:
    return residual * pinball_slope(residual, quantile)


@helper
def uniform_slope(residual: float, quantile: float, bandwidth: float) -> float:
    """The slope of the pinball loss after averaging it over ± `bandwidth`."""
    return min(max(quantile - 0.5 + 0.5 * residual / bandwidth, quantile - 1), quantile)


@helper
def reach_at(uncertainty: float, even: float, linear: float, square: float, cap: float) -> float:
    """A row's bandwidth under a `Reach`."""
    return max(even + linear * uncertainty, min(square * uncertainty * uncertainty, cap))


@helper
def uniform(residual: float, quantile: float, bandwidth: float) -> float:
    inside = max(bandwidth - abs(residual), 0.0)
    return pinball(residual, quantile) + inside * inside / (4 * bandwidth)


@helper
def gaussian_slope(residual: float, quantile: float, bandwidth: float) -> float:
    """The slope of the pinball loss after blurring it by a normal density."""
    if abs(residual) > GAUSSIAN_REACH * bandwidth:
        return pinball_slope(residual, quantile)
    return quantile - 0.5 * math.erfc(residual / (bandwidth * math.sqrt(2)))


@helper
def gaussian(residual: float, quantile: float, bandwidth: float) -> float:
    z = residual / bandwidth
    density = math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) if abs(z) < GAUSSIAN_REACH else 0.0
    return residual * gaussian_slope(residual, quantile, bandwidth) + bandwidth * density


@helper
def _logistic_step(z: float) -> float:
    return 1 / (1 + math.exp(z)) if abs(z) < SIGMOID_REACH else 1.0 * (z < 0)


@helper
def sigmoid(residual: float, quantile: float, bandwidth: float) -> float:
    """The pinball loss with a sigmoid for its step. It is not convex."""
    return residual * (quantile - _logistic_step(residual / bandwidth))


@helper
def sigmoid_slope(residual: float, quantile: float, bandwidth: float) -> float:
    z = residual / bandwidth
    step = _logistic_step(z)
    return quantile - step + z * step * (1 - step)


@helper
def huber_slope(residual: float, threshold: float) -> float:
    return min(max(residual, -threshold), threshold)


@helper
def huber(residual: float, threshold: float) -> float:
    """Half the square up to the threshold, and a straight line beyond it."""
    slope = huber_slope(residual, threshold)
    return slope * (residual - 0.5 * slope)
