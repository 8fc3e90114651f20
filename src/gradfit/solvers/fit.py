"""What `solve` returns. Loading a saved model imports this module, so it imports no solver."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.history import History
from gradfit.runtime.arrays import Flags, Floats
from gradfit.smooths import SmoothFit

if TYPE_CHECKING:  # A lazy import would not do, since a dataclass evaluates its annotations.
    from gradfit.losses.function import LossFunction
    from gradfit.rows import Rows
    from gradfit.solvers.linalg.basis import Basis
    from gradfit.solvers.solution import Solution


@dataclass(frozen=True, repr=False, eq=False)
class PenaltyPath:
    """The fits at descending strengths of a penalty. `gradfit.Path` documents the fields."""

    alphas: Floats
    coefs: Floats
    intercepts: Floats
    losses: Floats
    gaps: Floats
    validation_losses: Floats | None = None
    validation_errors: Floats | None = None
    alpha: float | None = None
    terms: list[str] | None = None


@dataclass(frozen=True)
class Fit:
    """The coefficients that minimise one loss, in the units of the user's X and y."""

    quantile: float | None
    criterion: LossFunction
    intercept: float
    coef: Floats
    loss: float  # This is the weighted mean loss, without the penalty.
    gap: float
    converged: bool
    n_iter: int
    history: History
    alpha: float = 0.0
    penalty: float = 0.0  # The objective is the loss plus this.
    path: PenaltyPath | None = None  # Cross-validation chose `alpha` along this path.
    effects: tuple[Floats, ...] = ()  # Each fixed effect has a value for each of its levels.
    smooths: tuple[SmoothFit, ...] = ()  # Each `s(...)` term has one.
    bandwidth: float = 0.0  # With curves, a kink was rounded off over about this distance.
    is_unique: bool | None = None  # An exact quantile may know whether its optimum is the only one.

    @classmethod
    def exact(
        cls,
        solution: Solution,
        rows: Rows,
        quantile: float | None,
        criterion: LossFunction,
        tol: float,
        passes: int = 1,
        seconds: float = 0.0,
        validation_loss: float = math.nan,
    ) -> Fit:
        """Make the fit of a method that has no epochs. Its history has a single record."""
        intercept = float(solution.coef[0]) if rows.has_intercept else 0.0
        coef, loss, gap = solution.coef[rows.has_intercept :], solution.loss, float(solution.gap)
        history = History.of_one(loss, validation_loss, seconds, intercept, coef)
        n_iter = max(passes, 1)
        return cls(
            quantile,
            criterion,
            intercept,
            coef,
            float(loss),
            gap,
            bool(gap <= tol),
            n_iter,
            history,
        )

    def full_coef(self, intercept: bool) -> Floats:
        """Return the coefficients, after the intercept if that is wanted."""
        return np.append(self.intercept, self.coef)[not intercept :]

    def with_coef(self, coef: Floats) -> Fit:
        """Return the same fit with other coefficients, which may start with an intercept."""
        ones = len(coef) - len(self.coef)
        return replace(self, intercept=float(coef[0]) if ones else 0.0, coef=coef[ones:])

    def named(self, names: list[str]) -> Fit:
        """Return the same fit with the columns' names in its history and its path."""
        path = self.path and replace(self.path, terms=names)
        return replace(self, history=replace(self.history, names=names), path=path)


class Moments(NamedTuple):
    """The columns of X in a model with curves, over the weighted rows."""

    shares: Floats  # These are the means of the columns of the `s(...)` terms.
    covariance: Floats  # This is that of the other columns.


class Fitted(NamedTuple):
    """A fit for each quantile, and what the solver learnt about the columns on its way."""

    fits: list[Fit]
    redundant: Flags  # These columns of X are combinations of earlier ones.
    gram: Floats | None  # `partial_fit` goes on from these mean products about the centres.
    centres: Floats
    y_centre: float
    basis: Basis | None = None  # A direct fit has a basis, which standard errors use again.
    moments: Moments | None = None
    flat: tuple[Floats | None, ...] = ()  # Each exact quantile has its `Solution.flat`.
    sizes: Floats | None = None  # A penalised fit has the `sizes` that a basis would.
