"""Plots of descents and of fits. Each takes Matplotlib axes, or makes some, and returns them."""

from gradfit.plots.coefficients import plot_coefficients
from gradfit.plots.descents import plot_loss, plot_path, plot_traces
from gradfit.plots.fits import plot_predictions, plot_residuals
from gradfit.plots.penalties import plot_penalty_path, plot_validation
from gradfit.plots.quantiles import plot_coverage, plot_quantiles
from gradfit.plots.sweeps import plot_fan, plot_fit
from gradfit.plots.terms import plot_terms
from gradfit.plots.timeline import plot_over_time

__all__ = [
    "plot_coefficients",
    "plot_coverage",
    "plot_fan",
    "plot_fit",
    "plot_loss",
    "plot_over_time",
    "plot_path",
    "plot_penalty_path",
    "plot_predictions",
    "plot_quantiles",
    "plot_residuals",
    "plot_terms",
    "plot_traces",
    "plot_validation",
]
