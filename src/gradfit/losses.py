"""Loss formulas, each a function of one residual, y − prediction."""

from gradfit.compiled.jit import helper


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
