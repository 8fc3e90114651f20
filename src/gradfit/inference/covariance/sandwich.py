"""The sandwich H⁻¹ M H⁻¹, and the terms for which it cannot be trusted.

H is the Hessian of the summed loss, and M, the meat, is the covariance of the summed scores. The
estimators differ only in how they find these two. A covariance is kept as a root: a matrix R for
which it is R R'.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gradfit.inference.confidence import ConfidenceCurve
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.kernels.rules import UNBOUNDED, VANISHING
from gradfit.rows import Subset, squared_lengths
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.solvers.linalg.cholesky import cholesky, inverse_root

# This share of the usual curvature is added, so that a direction with none gets a huge error.
RIDGE = 1e-9
# A leverage this close to 1 counts as 1.
FULL_LEVERAGE = 1e-9
# A covariance is stretched in up to this many rounds, until each error is this close to its aim.
STRETCHES, STRETCHED = 20, 1e-3

SINGLE_ROW, SINGLE_CLUSTER = "it rests on a single row", "it rests on a single cluster"
NONE_NEAR = "too few rows lie near the fit"
NO_VARIATION = "the rows behind it leave no variation to measure"
STEPS = (
    "Ties in the target make the estimates move in steps. Their intervals and p-values allow for "
    "a step on each side where the ties do not hold them, and an error spans the longer side."
)


@dataclass
class Covariance:
    """The covariance of one fit's coefficients, in the user's units."""

    root: Floats | None  # This is None if the estimator does not apply.
    notes: list[str] = field(default_factory=list)
    # These map a reason to the terms that have no error, and to those whose error may be too small.
    withheld: dict[str, Flags] = field(default_factory=dict)
    cautions: dict[str, Flags] = field(default_factory=dict)
    meat_root: Floats | None = None  # A sandwich keeps this, for the orthonormal columns.
    # These two are as in `FitErrors`.
    confidence: tuple[ConfidenceCurve | None, ...] = ()
    method: str = ""


@dataclass
class Covariances:
    """The covariance of each fit, and between fits."""

    fits: list[Covariance]
    method: str
    df: int
    # Fits k and l have the covariance correlation[k, l] × R_k R_l', if that is known.
    correlation: Floats | None = None
    samples: int | None = None  # The estimate comes from this many clusters or draws.


@dataclass(frozen=True)
class Refusal:
    """The reason that an estimator does not apply to a fit."""

    reason: str
    is_lumpy: bool = False  # Whether the residuals have no density, which resampling gets past.


class WindowRows(NamedTuple):
    """The rows that give a quantile's loss its curvature."""

    positions: Indices
    densities: Floats


class Bread(NamedTuple):
    """All that a sandwich needs of one fit, apart from the meat."""

    inverse_hessian: Floats
    usual_variance: float  # This is roughly that of an orthonormal column's coefficient.
    derivatives: Callable[[Floats], Floats]  # These are the loss's, at given residuals.
    window: WindowRows | None = None
    # This gives the rows that have no derivative, since they lie on a kink, scores from their X.
    tied_scores: Callable[[Floats], Floats] | None = None


def for_each_fit(
    breads: Sequence[Bread | Refusal], estimate: Callable[[int, Bread], Covariance]
) -> list[Covariance]:
    """Call `estimate` with the place and the bread of each fit that was not refused."""
    return [
        Covariance(None, [bread.reason]) if isinstance(bread, Refusal) else estimate(k, bread)
        for k, bread in enumerate(breads)
    ]


def sandwich(data: FittedRows, bread: Bread, meat_root: Floats) -> Covariance:
    root = data.to_user @ (bread.inverse_hessian @ meat_root)
    variances, usual = (root**2).sum(axis=1), bread.usual_variance * (data.to_user**2).sum(axis=1)
    withheld = {
        NONE_NEAR: variances > UNBOUNDED * usual,
        NO_VARIATION: variances < VANISHING * usual,
    }
    return Covariance(root, withheld=withheld, meat_root=meat_root)


def empirical_sandwich(data: FittedRows, bread: Bread, meat: Floats) -> Covariance:
    """Form the sandwich for a meat that was summed from the rows' observed scores."""
    covariance = sandwich(data, bread, meat_root := root_of(meat))
    withhold_single_rows(data, covariance, meat_root)
    return covariance


def withhold_single_rows(data: FittedRows, covariance: Covariance, meat_root: Floats) -> None:
    """Withhold the errors of the terms that a row with a leverage of 1 moves.

    The fit passes through such a row, as through a level's only one, so the meat misses its noise.
    """
    # Such a row leaves the meat all but singular, so most fits are spared the pass.
    if np.abs(meat_root.diagonal()).min() < 1e-2 * np.abs(meat_root).max():
        covariance.withheld[SINGLE_ROW] = moved_by_single_rows(data)


def moved_by_single_rows(
    data: FittedRows, total: Callable[[Callable[[Subset], Floats]], Floats] | None = None
) -> Flags:
    """Flag the terms that a row with a leverage of 1 moves. `total` may sum fewer than all rows."""
    influence, whitening = data.influence, data.whitening

    def work(block: Subset) -> Floats:
        single = np.flatnonzero(1 - leverages(data, block) < FULL_LEVERAGE)
        return block.weights[single] @ (block.X[single] @ whitening.T @ influence.T) ** 2

    return np.asarray((total or data.total)(work) > FULL_LEVERAGE * (influence**2).sum(axis=1))


def leverages(data: FittedRows, block: Subset) -> Floats:
    """Return the leverage of one of each row's observations."""
    return block.single_weights * squared_lengths(block.X, data.whitening, 1)


def inverse_of(hessian: Floats) -> Floats:
    root = root_of_inverse(hessian)
    return root.T @ root


def root_of_inverse(hessian: Floats) -> Floats:
    ridge = RIDGE * np.abs(hessian.trace()) / len(hessian)
    root = inverse_root(hessian)
    # A ridge is only needed, and only felt, where the curvature all but vanishes.
    if len(root) < len(hessian) or np.abs(root).max() ** 2 * ridge > 1e-3:
        root = inverse_root(hessian + ridge * np.eye(len(hessian)))
    return root


def stretched(root: Floats, least: Floats) -> Floats:
    """Enlarge a covariance until each term has at least this error.

    It grows along the directions in which those terms move, so combinations that cancel still do.
    """
    for _ in range(STRETCHES):
        errors = np.linalg.norm(root, axis=1)
        if not (is_short := (errors > 0) & (least > errors * (1 + STRETCHED))).any():
            break
        units = root[is_short] / errors[is_short, None]
        growth = (least[is_short] / errors[is_short] - 1) / ((units @ units.T) ** 2).sum(axis=1)
        root = root + (root @ units.T * growth) @ units
    return root


def root_of(gram: Floats) -> Floats:
    """Return the Cholesky factor, with zeros for the directions that are missing."""
    return np.asarray(cholesky(gram, 1e-13 * gram.diagonal()).triangle(), np.float64)
