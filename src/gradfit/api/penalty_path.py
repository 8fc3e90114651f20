"""The path of penalised fits as users see it: the solver's record, which can plot itself."""

from typing import Self

lazy from matplotlib.axes import Axes

from gradfit.solvers.fit import PenaltyPath
lazy from gradfit.plots.penalties import plot_penalty_path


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

    @classmethod
    def of(cls, path: PenaltyPath) -> Self:
        return cls(**vars(path))

    def __repr__(self) -> str:
        first, last = self.alphas[[0, -1]]
        return f"<Path of {len(self.alphas)} alphas, from {first:.4g} to {last:.4g}>"

    def plot(self, ax: Axes | None = None) -> Axes:
        """The coefficients against alpha."""
        return plot_penalty_path(self, ax=ax)
