"""The compiled formulas of each built-in loss, as functions of one residual, y − prediction."""

import math
from functools import cache

from gradfit.losses.families import GAUSSIAN, HUBER, PINBALL, SIGNATURE, SQUARED, UNIFORM
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import callback, helper

# Beyond this many bandwidths a smoothed loss is the pinball loss to rounding, and needs no `exp`.
GAUSSIAN_REACH, SIGMOID_REACH = 8.5, 42.0
# The compilers read plain integers, and not the fields of the table.
_SQUARED, _HUBER, _PINBALL = SQUARED.code, HUBER.code, PINBALL.code
_UNIFORM, _GAUSSIAN = UNIFORM.code, GAUSSIAN.code


@helper
def pinball_slope(residual: float, quantile: float) -> float:
    return quantile - (residual <= 0)


@helper
def pinball(residual: float, quantile: float) -> float:
    return residual * pinball_slope(residual, quantile)


@helper
def uniform_slope(residual: float, quantile: float, bandwidth: float) -> float:
    """Differentiate the pinball loss after averaging it over ± `bandwidth`."""
    return min(max(quantile - 0.5 + 0.5 * residual / bandwidth, quantile - 1), quantile)


@helper
def bandwidth_at(u: float, constant: float, linear: float, quadratic: float, cap: float) -> float:
    """Return the bandwidth at a row whose prediction has the uncertainty `u`."""
    return max(constant + linear * u, min(quadratic * u * u, cap))


@helper
def uniform(residual: float, quantile: float, bandwidth: float) -> float:
    inside = max(bandwidth - abs(residual), 0.0)
    return pinball(residual, quantile) + inside * inside / (4 * bandwidth)


@helper
def gaussian_slope(residual: float, quantile: float, bandwidth: float) -> float:
    """Differentiate the pinball loss after convolving it with a normal density."""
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
    """Replace the step in the pinball loss by a sigmoid. The result is not convex."""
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
    """Return half the square up to the threshold, and a straight line beyond it."""
    slope = huber_slope(residual, threshold)
    return slope * (residual - 0.5 * slope)


def apply_built_in(
    r: Floats, out: Floats, count: int, values: int, code: int, tau: float, h: float
) -> None:
    """Write the `values`, or else the derivatives, at `count` residuals to `out`.

    The GPU compiles this same source. Each family has its own loop, so that the loop vectorises.
    """
    if code == _SQUARED:
        for i in range(count):
            out[i] = r[i] * r[i] if values else 2 * r[i]
    elif code == _HUBER:
        for i in range(count):
            out[i] = huber(r[i], h) if values else huber_slope(r[i], h)
    elif code == _PINBALL:
        for i in range(count):
            slope = pinball_slope(r[i], tau) * (r[i] != 0)
            out[i] = pinball(r[i], tau) if values else slope
    elif code == _UNIFORM:
        for i in range(count):
            out[i] = uniform(r[i], tau, h) if values else uniform_slope(r[i], tau, h)
    elif code == _GAUSSIAN:
        for i in range(count):
            out[i] = gaussian(r[i], tau, h) if values else gaussian_slope(r[i], tau, h)
    else:
        for i in range(count):
            out[i] = sigmoid(r[i], tau, h) if values else sigmoid_slope(r[i], tau, h)


@cache
def compiled_built_in() -> int:
    """Return the address of its machine code."""
    return callback(apply_built_in, SIGNATURE)
