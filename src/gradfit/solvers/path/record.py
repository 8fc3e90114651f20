"""The fits over a range of penalties, and how well each predicted."""

from dataclasses import dataclass
from typing import Any

lazy from matplotlib.axes import Axes

from gradfit.solvers.fit import PenaltyPath
lazy from gradfit.plots import plot_penalty_path


@dataclass(frozen=True, repr=False, eq=False)
class Path(PenaltyPath):
    """What `gradfit.path` returns, and `path_` holds after `alpha="cv"`.

    Attributes
    ----------
    alphas : array, descending
    coefs, intercepts : a row and a value for each alpha, in the units of X and y
    losses, gaps : each fit's mean loss without its penalty, and its relative duality gap
        The gap is a bound for the squared and the pinball loss, and an estimate for any other.
    validation_losses, validation_errors : array or None
        The mean loss over the folds, and its standard error.
    alpha : float or None
        The one that cross-validation chose.
    terms : list of str or None
    """

    def __repr__(self) -> str:
        first, last = self.alphas[[0, -1]]
        return f"<Path of {len(self.alphas)} alphas, from {first:.4g} to {last:.4g}>"

    def plot(self, ax: Axes | None = None) -> Any:
        """The coefficients against alpha."""
        return plot_penalty_path(self, ax=ax)
