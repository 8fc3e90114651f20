"""What all the methods share: orthonormal coordinates, and the form of their result.

Covariances are worked out for the columns `lines @ x`, where no units or correlations can cost
digits, and are kept as roots: matrices R for which R R' is the covariance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.losses.criterion import PINBALL
from gradfit.rows import Rows, Subset, rows_for
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.basis import EPSILON, Basis, inverse_root
from gradfit.solvers.quantile.interior_point import typical_size
from gradfit.solvers.solve import Fit

# The least rows from which scales are taken.
SAMPLE = 4000
# Above this condition number, or under this n·p², rows are orthonormalised before they are summed.
HARD, CHEAP = 1e3, 1e6
# Beside the terms of a prediction: a residual that counts as zero.
ON_PLANE = 1e-11
# Curvature added in every direction, beside the usual, so that one with none gets a huge error.
RIDGE = 1e-9
# Beside the usual variance: one that is only rounding, and one that only the ridge keeps finite.
VANISHING, UNBOUNDED = 1e-11, 1e9


@dataclass(frozen=True)
class Refusal:
    """Why a fit has no errors by some method."""

    reason: str
    ties: bool = False  # Whether a mass of ties is the cause, which the bootstrap may get past.

    @property
    def estimate(self) -> Estimate:
        return Estimate(None, [self.reason])


@dataclass
class Estimate:
    """One fit's covariance, for the coefficients as the user sees them."""

    root: Floats | None  # None if the method does not apply.
    notes: list[str] = field(default_factory=list)
    blanks: dict[str, Flags] = field(default_factory=dict)  # Terms with no error, by their reason.
    cautions: dict[str, Flags] = field(default_factory=dict)  # Terms whose error may be too small.


@dataclass
class Estimates:
    fits: list[Estimate]
    method: str
    df: int
    # Fits k and l have the covariance correlation[k, l] × R_k R_l'. None if that is not known.
    correlation: Floats | None = None
    samples: int | None = None  # The clusters or draws that the covariance was estimated from.


class Frame:
    """The rows, and the fits to them."""

    def __init__(self, rows: Rows, basis: Basis, fits: list[Fit], seed: int) -> None:
        self.rows, self.basis, self.fits, self.seed = rows, basis, fits, seed
        self.lines, self.rank, self.df = basis.lines, len(basis.lines), rows.n - len(basis.lines)
        self._hard = basis.gram is None or basis.condition > HARD or rows.n * rows.width**2 < CHEAP
        raw = np.array([fit.plane(rows.has_intercept) for fit in fits])
        self.planes = rows.centred(raw)
        self.to_user = self.shifted(self.lines).T
        self._terms = np.abs(self.planes) @ basis.sizes
        raw_terms = np.abs(raw) @ np.abs(rows.centres) + abs(rows.y_centre)
        self.rounding = 16 * EPSILON * (self._terms + raw_terms)  # Of each fit's residuals.

    def __getstate__(self) -> dict[str, Any]:
        """Work for a cluster takes the frame along, and must find what it needs worked out."""
        return {name: value for name, value in vars(self).items() if name != "sample"}

    @cached_property
    def sample(self) -> Subset:
        """Some of the rows, or all of them if they are sparse or not many more."""
        rows = self.rows
        count = int(min(max(SAMPLE, math.sqrt(rows.n * self.rank)), rows.room / 4))
        few = 3 * count < rows.n and not rows.is_sparse
        # An exact quantile's errors are the same whichever rows these are.
        draw = rows.glimpse if self.fits[0].criterion.kind == PINBALL else rows.sample
        return draw(count if few else rows.n, self.seed)

    @cached_property
    def on_plane(self) -> Floats:
        """For each fit, the largest residual that counts as zero."""
        size = typical_size(self.sample.y) or self.rows.target_only().columns().largest[-1]
        return ON_PLANE * (self._terms + size) + self.rounding

    def shifted(self, changes: Floats) -> Floats:
        """Changes to a plane, for X as the user gave it."""
        raw = changes.copy()
        raw[:, 0] -= changes @ self.rows.centres
        return raw

    def gram(self, rows: Rows, coef: Floats | None = None) -> Floats:
        """`rows.gram(coef)` in orthonormal coordinates, and without y."""
        if self._hard:
            zero = None if coef is None else np.zeros(self.rank)
            return np.array(rows.combined(self.lines, coef).gram(zero)[:-1, :-1])
        return self.lines @ rows.gram(coef)[:-1, :-1] @ self.lines.T

    def gram_of(self, X: Floats, factors: Floats | None = None) -> Floats:
        """The same for rows in memory, with factors of either sign."""
        if factors is not None and factors.min(initial=0) < 0:
            return self.gram_of(X, np.maximum(factors, 0)) - self.gram_of(
                X, np.maximum(-factors, 0)
            )
        return self.gram(rows_for(X, np.zeros(X.shape[0]), factors, n_jobs=self.rows.n_jobs))

    def total(self, work: Callable[[Subset], Floats]) -> Floats:
        """A sum over blocks of the rows, whose X may be sparse."""
        if self.rows.is_sparse:
            return work(self.sample)
        return np.asarray(self.rows.total(lambda block, _: work(block)))

    def residuals(self, block: Subset, places: list[int] | slice = slice(None)) -> Floats:
        """A row for each fit."""
        return block.y - self.planes[places] @ block.X.T

    @cached_property
    def information(self) -> Floats:
        """X'WX."""
        if self.basis.rows is self.rows and not self._hard:
            return np.eye(self.rank) * self.rows.total_weight
        return self.gram(self.rows)

    @cached_property
    def information_root(self) -> Floats:
        """R with R'R the inverse of X'WX."""
        return inverse_root(self.information)

    @cached_property
    def whitening(self) -> Floats:
        """Lines that give columns for which X'WX is the identity."""
        return self.information_root @ self.lines

    @cached_property
    def effects(self) -> Floats:
        """How a pull on each whitened column moves the user's coefficients."""
        return self.to_user @ self.information_root.T

    @cached_property
    def _squared(self) -> Rows:
        return squared_weights(self.rows)

    @cached_property
    def squared_information(self) -> Floats:
        """X'W²X."""
        return self.information if self._squared is self.rows else self.gram(self._squared)

    @cached_property
    def effective_rows(self) -> float:
        """The equally weighted rows that the rows are worth (Kish)."""
        return self.rows.total_weight**2 / self._squared.total_weight

    def estimate(self, inverse: Floats, meat_root: Floats, usual: float) -> Estimate:
        """The sandwich. `usual` is a rough variance of a coefficient in orthonormal coordinates."""
        root = self.to_user @ (inverse @ meat_root)
        variances, expected = (root**2).sum(axis=1), usual * (self.to_user**2).sum(axis=1)
        blanks = {
            "too few rows lie near the fit": variances > UNBOUNDED * expected,
            "the rows behind it leave no variation to measure": variances < VANISHING * expected,
        }
        return Estimate(root, blanks=blanks)


def squared_weights(rows: Rows) -> Rows:
    return rows.reweighted(_squares) if rows.is_weighted else rows


def _squares(weights: Floats, _: Any) -> Floats:
    return weights**2


def inverse_of(curvature: Floats) -> Floats:
    ridge = RIDGE * np.abs(curvature.trace()) / len(curvature)
    root = inverse_root(curvature)
    # A ridge is only needed, and only felt, where the curvature all but vanishes.
    if len(root) < len(curvature) or np.abs(root).max() ** 2 * ridge > 1e-3:
        root = inverse_root(curvature + ridge * np.eye(len(curvature)))
    return root.T @ root


def root_of(gram: Floats) -> Floats:
    """The Cholesky factor, with zeros for the directions that are missing."""
    lines = inverse_root(gram, floor=1e-13)
    root = np.zeros_like(gram)
    root[:, : len(lines)] = gram @ lines.T
    return root
