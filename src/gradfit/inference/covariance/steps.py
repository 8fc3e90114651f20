"""Intervals for estimates that move in steps, where there are too many terms or levels to resample.

Rows that tie on the fit give the loss a corner. Along one term, with the others profiled out, the
slope of the loss jumps there by as much as a sandwich's Hessian adds over one step of the term. An
interval holds the values at which that slope is within t errors of zero. So it ends at the estimate
on a side where the corner is steep enough, and otherwise it reaches at least a step.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.lattice import Lattice
from gradfit.inference.covariance.percentiles import LEVELS, SPANNED, Moves, with_intervals
from gradfit.inference.covariance.sandwich import STEPS, Covariance
from gradfit.inference.distributions import t_critical
from gradfit.runtime.arrays import Flags, Floats

# A term keeps its sandwich if its step is under this many errors, and the lattice of the target
# makes neither side of its interval this many times as long.
SHORT_STEP, LONGER = 0.5, 1.15
# A flag moves by the target's own step if its corner suggests that to within this factor.
SAME_STEP = 2.0


def directions_of(data: FittedRows, inverse_hessian: Floats) -> Floats:
    """Return a column for each term, which moves it by 1 and the others as the Hessian prefers."""
    directions = inverse_hessian @ data.to_user.T
    sizes = np.vecdot(data.to_user, directions.T)
    return np.asarray(directions / np.where(sizes > 0, sizes, np.inf))


def corner_sums(moves: Floats, weights: Floats, below: Floats) -> Floats:
    """Sum what `Corners.of` needs over some tied rows.

    The terms' directions move the fit at each row by `moves`, and the share `below` of the row
    counts as lying below the fit. Raising the fit then costs the rest, and lowering it that share.
    """
    sizes, signed = np.abs(moves), (weights * (0.5 - below)) @ moves
    whole, doubt = weights @ sizes, (weights * below * (1 - below)) @ sizes
    return np.array([whole / 2 - signed, whole / 2 + signed, doubt, weights @ moves**2])


class Corners(NamedTuple):
    """The corner of the loss along each term, in the term's units."""

    steps: Floats
    # The corner holds the term against a score that would move a smooth one down, or up, so far.
    holds: Floats

    @classmethod
    def of(cls, data: FittedRows, sums: Floats, inverse_hessian: Floats, lattice: Lattice) -> Self:
        """The `sums` are from `corner_sums`, and the Hessian is the sandwich's."""
        slopes, (doubt, squares) = sums[:2], sums[2:]
        whole = slopes.sum(axis=0)
        # Straight moves of the other terms overstate the jump about twofold, and more for a flag.
        jumps = np.fmin(whole / 2, squares / lattice.spans)
        steps = jumps * np.vecdot(data.to_user @ inverse_hessian, data.to_user)
        # Rows whose side is hardly in doubt hold nothing, since the other terms can spare them.
        slopes = slopes - np.maximum(slopes.min(axis=0) - 2 * doubt, 0)
        shares, units = slopes / np.where(whole > 0, whole, np.inf), lattice.step / lattice.spans
        snapped = np.where((units < SAME_STEP * steps) & (steps < SAME_STEP * units), units, steps)
        return cls(snapped, shares * np.minimum(steps, snapped))

    def are_felt(self, root: Floats) -> Flags:
        """Flag the terms whose steps are long beside their errors."""
        return np.asarray(self.steps > SHORT_STEP * np.linalg.norm(root, axis=1))


class Ties(NamedTuple):
    """What a target's ties do to the loss around one fit."""

    lattice: Lattice
    corners: Corners
    zero: float  # A residual up to this is rounding.


def no_corners(data: FittedRows) -> Corners:
    return Corners(np.zeros(data.rows.width), np.zeros((2, data.rows.width)))


def with_steps(data: FittedRows, k: int, sandwich: Covariance, ties: Ties) -> Covariance:
    """Give intervals to the terms of fit `k` that ties make move in steps."""
    if (root := sandwich.root) is None:
        return sandwich
    (steps, holds), is_felt = ties.corners, ties.corners.are_felt(root)
    critical = np.array([t_critical(level, data.interval_df) for level in LEVELS[1:].tolist()])
    critical = np.append(0.0, critical)
    smooth = np.outer(critical, np.linalg.norm(root, axis=1))
    beyond = smooth - holds[:, None]
    stepped = (beyond > 0) * np.maximum(beyond + steps / 2, steps)
    drawn = np.maximum(ties.lattice.reach(data, k, root, critical), smooth)
    is_drawn = (drawn > LONGER * smooth)[:, LEVELS >= SPANNED].any(axis=(0, 1))
    if not (in_steps := is_felt | is_drawn).any():
        return sandwich
    down, up = np.where(is_felt, stepped, np.where(is_drawn, drawn, smooth))
    noted = replace(sandwich, notes=[*sandwich.notes, STEPS])
    found = with_intervals(data, k, noted, Moves(LEVELS, -down, up, in_steps), ties.zero)
    curves = tuple(curve if in_steps[j] else None for j, curve in enumerate(found.confidence))
    return replace(found, confidence=curves)
