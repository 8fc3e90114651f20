"""A bound on how far a penalised convex loss is from its minimum.

The loss's slopes are dual values, but for a small correction that makes them orthogonal to the
free columns. By Fenchel's inequality the objective is then within three sums of its minimum:

- g²/2s for each penalised coordinate, whose gradient is g and whose precision is s;
- each constraint's multiplier times its slack;
- each row's correction, times a distance within which its slope passes its corrected value.

So no formula for the loss's conjugate is needed, and a user's loss has the same proof.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.coded_block import CodedBlock
from gradfit.runtime.arrays import Floats
from gradfit.solvers.curves.descent import Estimate
from gradfit.solvers.curves.objective import Objective
from gradfit.solvers.linalg.cholesky import inverse_root

# A dual value's freedom is measured over this share of the loss's bend.
NEAR = 1e-2
# The free columns are balanced if this share of the dual values' sizes is left, which is rounding.
BALANCED = 1e-11
# This share of the whole curvature is added, for a free column with no rows near the fit.
RIDGE = 1e-14
# A value of y is wild beyond this many times its spread. A gap is not relative to what that adds.
WILD = 1e4


class Bound(NamedTuple):
    excess: float  # The objective is at most this far above its minimum.
    size: float  # This is the objective, but for what wild values of y add to it.


def penalised_excess(estimate: Estimate, neg_gradient: Floats) -> float:
    """Return the first of the three sums."""
    is_penalised = (precision := estimate.precision) > 0
    return float(neg_gradient[is_penalised] ** 2 @ (0.5 / precision[is_penalised]))


def tame_loss(loss: LossFunction, residuals: Floats, usual: float) -> Floats:
    return np.abs(loss.values(residuals.clip(-WILD * usual, WILD * usual)))


def bounds(objective: Objective, estimates: Sequence[Estimate], usual: float) -> list[Bound]:
    """Check each estimate in two passes. `usual` is the spread of y."""
    coordinates, coefs = objective.coordinates, np.array([one.coef for one in estimates])
    losses = [(one.loss, NEAR * one.bend) for one in estimates]
    moves = coordinates.expand(_corrections(objective, estimates, losses).T).T

    def work(block: CodedBlock, residuals: Floats, scales: Floats) -> tuple[Floats, ...]:
        duals, totals = block.products(moves) / scales, np.empty((3, len(losses)))
        factors = block.weights * scales
        for k, (loss, span) in enumerate(losses):
            duals[k], terms = _corrected(loss, span, residuals[k], duals[k])
            size = tame_loss(loss, residuals[k], usual)
            totals[:, k] = terms @ factors, size @ factors, np.abs(duals[k]) @ block.weights
        return block.sums(duals * block.weights), *totals

    sums, *totals = objective.total(coefs, work)
    found = []
    for one, scores, terms, size, mass in zip(
        estimates, coordinates.reduce(sums.T).T, *totals, strict=True
    ):
        left = scores - one.precision * one.coef + coordinates.constraints @ one.multipliers
        slack = np.abs(one.coef @ coordinates.constraints) @ one.multipliers
        excess = terms + slack + penalised_excess(one, left)
        rounding = BALANCED * coordinates.condition * (mass + np.abs(one.neg_gradient).max())
        is_balanced = np.abs(left[: coordinates.free]).max(initial=0) <= rounding
        found.append(Bound(float(excess) if is_balanced else np.inf, size + one.penalty))
    return found


def _freedom(loss: LossFunction, span: float, residuals: Floats) -> tuple[Floats, Floats]:
    """Return the slopes, and how fast each changes on its flatter side."""
    below, slopes, above = (loss.derivatives(residuals + shift) for shift in (-span, 0, span))
    return slopes, np.minimum(above - slopes, slopes - below).clip(0) / span


def _corrections(
    objective: Objective, estimates: Sequence[Estimate], losses: list[tuple[LossFunction, float]]
) -> Floats:
    """Return the Newton step of each fit in the free coordinates alone."""
    coordinates, columns = objective.coordinates, objective.coordinates.free_columns
    standardised = objective.standardiser(np.array([one.coef for one in estimates]))
    steps = np.zeros((len(losses), coordinates.size))

    def work(block: CodedBlock) -> Floats:
        (residuals, scales), free = standardised(block), block.select(columns)
        each = (_freedom(*loss, own)[1] for loss, own in zip(losses, residuals, strict=True))
        return np.array([free.gram(block.weights * own / scales).upper for own in each])

    if coordinates.free:
        for step, one, gram in zip(steps, estimates, objective.sum_blocks(work), strict=True):
            gram = coordinates.free_basis @ gram @ coordinates.free_basis.T
            root = inverse_root(gram + RIDGE * gram.trace() * np.eye(len(gram)))
            step[: len(gram)] = root @ one.neg_gradient[: len(gram)] @ root
    return steps


def _corrected(
    loss: LossFunction, span: float, residuals: Floats, moves: Floats
) -> tuple[Floats, Floats]:
    """Return each row's dual value, and a bound on its term in Fenchel's inequality."""
    slopes, freedom = _freedom(loss, span, residuals)
    duals, signs = slopes - freedom * moves, np.sign(freedom * moves)
    terms = np.where(duals == slopes, 0.0, np.inf)
    for distance in span + 2 * np.abs(moves), 2 * np.abs(moves):
        has_passed = signs * (loss.derivatives(residuals - signs * distance) - duals) <= 0
        terms = np.where(has_passed, np.abs(slopes - duals) * distance, terms)
    return duals, terms
