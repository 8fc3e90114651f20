"""Two-stage least squares, in an orthonormal basis for the controls and the instruments.

The rows have the controls, then the instruments, and then the endogenous columns. The first stage
is the coordinates of the last in that basis. The second makes the residuals orthogonal to the
controls and to those fitted values, and is refined as least squares is. No fitted value is stored.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.rows import Effects, Rows, uncentre_coef
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.basis import (
    EPSILON,
    UNRESOLVED,
    Basis,
    find_basis,
    least_squares_step,
)
from gradfit.solvers.linalg.cholesky import inverse_root, orthogonalise
from gradfit.solvers.solution import Solution, relative_gap
from gradfit.text import counted, listed
lazy from gradfit.solvers.effects.problem import Problem

# A correlation between the instruments and an endogenous column under this may be rounding alone.
UNCORRELATED = 1e-10
# One correction serves any fit but a nearly perfect one, whose loss needs more.
MAX_REFINEMENTS = 4


class Roles(NamedTuple):
    """The columns that have each role. Any intercept is the first control."""

    controls: slice
    instruments: slice
    endogenous: slice

    @classmethod
    def of(cls, controls: int, instruments: int, endogenous: int) -> Roles:
        end = controls + instruments
        return cls(slice(0, controls), slice(controls, end), slice(end, end + endogenous))


@dataclass(frozen=True)
class ProjectedBasis(Basis):
    """A basis for the controls and the first stage's fitted values. No instrument gets a slope.

    With it, the sandwich of least squares is that of two-stage least squares.
    """

    steps: Floats
    roles: Roles

    @property
    def directions(self) -> Floats:
        return self.steps


class Projection(NamedTuple):
    """The first stage. Its sums of squares are weighted means."""

    basis: Basis  # It spans the controls, and then what the instruments add to them.
    controls: int  # So many of the basis's rows span the controls.
    coordinates: Floats  # Each endogenous column has a row: its fitted values in that basis.
    noise: Floats  # These are the products of the residuals.

    @property
    def explained(self) -> Floats:
        """The part of the coordinates that is due to the instruments."""
        return self.coordinates[:, self.controls :]


class Stages(NamedTuple):
    first: Projection
    basis: ProjectedBasis
    # These orthonormal combinations of the instruments' part of the basis go unused.
    surplus: Floats
    solution: Solution  # Its loss is that of the structural residuals.
    score: Floats  # These are the mean products of those residuals with the centred columns.


def two_stage(rows: Rows, basis: Basis, roles: Roles) -> Stages:
    """`basis` is that of all the columns, and was found on these rows."""
    first = _first_stage(rows, basis, roles)
    whitening = _whitening(rows, basis, roles, first)
    count, transform = len(whitening), first.basis.transform
    if (rank := first.explained.shape[1]) < count:
        raise _too_few(rows, basis, roles, rank)
    # The singular values are the canonical correlations, once the controls are taken out.
    left, correlations, right = np.linalg.svd(whitening @ first.explained)
    if correlations[-1] < max(UNCORRELATED, EPSILON * basis.condition):
        names = listed(_names(rows, roles.endogenous))
        raise DataError(
            f"The instruments do not identify {names}. Beside the controls, they have no "
            f"correlation with {'it' if count == 1 else 'some combination of these'}."
        )
    controls, instruments = np.split(transform, [first.controls])
    partialled = _picking(rows, roles.endogenous) - first.coordinates[:, : len(controls)] @ controls
    steps = left.T @ whitening @ partialled / correlations[:, None]
    redundant, null = _without(basis, roles.controls, roles.instruments)
    projected = ProjectedBasis(
        rows,
        np.vstack([controls, right[:count] @ instruments]),
        null,
        redundant,
        basis.sizes,
        basis.gram,
        np.vstack([controls, steps]),
        roles,
    )
    return Stages(first, projected, right[count:], *_refined(rows, projected))


def refitted(rows: Rows, effects: Effects | None, roles: Roles) -> Floats:
    """Return the coefficients for rows with other weights, as a draw of the bootstrap has."""
    if not effects:
        return two_stage(rows, find_basis(rows), roles).solution.coef
    assert isinstance(rows, LocalRows)
    within = Problem(rows, effects, is_steep=False).within
    return two_stage(within.rows, within.basis, roles).solution.coef


def _first_stage(rows: Rows, basis: Basis, roles: Roles) -> Projection:
    """Correct what the Gram matrix gives, by a pass over the basis and the rough residuals."""
    assert basis.gram is not None
    exogenous = slice(0, roles.instruments.stop)
    controls, rank = (int(np.sum(~basis.redundant[some])) for some in (roles.controls, exogenous))
    rough = basis.transform[:rank]
    guess = basis.gram[roles.endogenous, :-1] @ rough.T
    columns = np.vstack([rough, _picking(rows, roles.endogenous) - guess @ rough])
    products = rows.transformed(columns).gram()[:-1, :-1] / rows.total_weight
    correction = inverse_root(products[:rank, :rank])
    missed = products[rank:, :rank] @ correction.T
    redundant, null = _without(basis, exogenous, roles.endogenous)
    return Projection(
        Basis(rows, correction @ rough, null, redundant, basis.sizes, basis.gram),
        controls,
        guess @ products[:rank, :rank] @ correction.T + missed,
        products[rank:, rank:] - missed @ missed.T,
    )


def _whitening(rows: Rows, basis: Basis, roles: Roles, first: Projection) -> Floats:
    """Return the combinations of the endogenous columns that are orthonormal, less the controls."""
    # The basis may have found a column redundant only because the instruments span it.
    floors = (UNRESOLVED * basis.redundant * basis.sizes**2)[roles.endogenous]
    transform, pivots = orthogonalise(first.explained @ first.explained.T + first.noise, floors)
    if (is_lost := pivots <= floors).any():
        raise DataError(
            f"Nothing is left of {listed(_names(rows, roles.endogenous, is_lost))} to instrument. "
            "It is constant, or a combination of the controls, any fixed effects and the other "
            "endogenous terms. Leave it out."
        )
    return transform / np.sqrt(pivots)[:, None]


def _refined(rows: Rows, basis: ProjectedBasis) -> tuple[Solution, Floats]:
    """Return the solution, and its score from before the last correction.

    The gap is the share of the structural loss that the second stage could still explain.
    """
    assert basis.gram is not None
    coef = uncentre_coef(rows, basis.projection @ basis.directions)
    for _ in range(MAX_REFINEMENTS):
        score, squares = rows.precise_score(coef)
        step, excess = least_squares_step(rows, basis, score)
        # Unlike that of least squares, this loss changes in proportion to the step.
        coef, loss = coef + step, max(float(squares - 2 * step @ score), 0.0) / rows.total_weight
        if excess <= EPSILON**1.25 * loss:
            break
    zero_loss = basis.gram[-1, -1] + rows.y_centre * (rows.y_centre + 2 * basis.gram[0, -1])
    centred = (score - rows.centres * score[0]) / rows.total_weight
    return Solution(coef, loss, relative_gap(excess, loss, zero_loss)), centred


def _without(basis: Basis, kept: slice, unused: slice) -> tuple[Flags, Floats]:
    """Return `redundant` and `null` for the first columns, if the `unused` ones come next."""
    redundant = np.zeros_like(basis.redundant)
    redundant[kept], redundant[unused] = basis.redundant[kept], True
    return redundant, np.vstack([basis.null[: redundant[kept].sum()], _picking(basis.rows, unused)])


def _picking(rows: Rows, columns: slice) -> Floats:
    """Return the transform that gives just these columns."""
    return np.eye(columns.stop - columns.start, rows.width, columns.start)


def _names(rows: Rows, columns: slice, flags: Flags | None = None) -> list[str]:
    names = (["Intercept"] * rows.has_intercept + list(rows.names or ()))[columns]
    return names if flags is None else [name for name, on in zip(names, flags, strict=True) if on]


def _too_few(rows: Rows, basis: Basis, roles: Roles, rank: int) -> DataError:
    idle = _names(rows, roles.instruments, basis.redundant[roles.instruments])
    endogenous = _names(rows, roles.endogenous)
    return DataError(
        f"There are too few instruments for {listed(endogenous)}: "
        f"{counted(rank, 'usable column')} for {len(endogenous):,}. The controls, any fixed "
        f"effects and the other instruments leave nothing of {listed(idle)}."
    )
