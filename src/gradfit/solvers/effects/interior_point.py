"""Mehrotra's method for a quantile with fixed effects. Each step is two weighted least squares.

The arithmetic on each row is that of `solvers/quantile`, here on blocks of rows in threads. A
quantile passes through a row of every level, so no band of rows can stand in for the rest.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gradfit.runtime.arrays import Floats, aligned_zeros
from gradfit.runtime.compiled.simd import LANES
from gradfit.runtime.threads import map_blocks
from gradfit.solvers.effects.elimination import padded
from gradfit.solvers.effects.kernels import interior_point as kernels
from gradfit.solvers.effects.normal_equations import Coefs, NormalEquations, SortedDesign
from gradfit.solvers.quantile.kernels import interior_point as formulas
from gradfit.solvers.quantile.kernels.interior_point import FACTOR, MOVE, PER_LOWER, WEIGHT

# This limit is far above the 15 to 40 steps that are usual.
MAX_STEPS = 200
# A solve may leave a squared error of this many barriers, over all the rows together. Under 1, no
# dual has to cross a bound to undo it, but much more than these costs steps.
PREDICTOR_ERROR, CORRECTOR_ERROR = 1e-2, 1e-2
# The nodes leave unexplained about the first times the relative gap of a column of the border, and
# at least the second times one row's share. Lower guesses spare iterations, and cost others.
UNEXPLAINED, VERTEX = 10.0, 1e-3
# Among many rows, a few always block a step early. So a step is this many times longer, or nearer
# to a full one, and those few are held back. That saves a fifth of the steps.
BOLDNESS = 4.0
# Only plain steps are sure to converge, so they take over after so many, or under this gap.
BOLD_STEPS, BOLD_GAP = 30, 1e-6
# Steps are given up if the gap is under this share of the first.
ROUNDING = 1e-16
# Duals are put on their bounds from these multiples of the geometric mean of a settled one's slack
# and a free one's, each in turn. No reach passes the second share of the smaller bound.
REACHES, MAX_REACH = (1.0, 0.0, 100.0), 1e-3
# Each round of balancing takes up what damping and clipping have left.
BALANCE_ROUNDS = 3
# The arithmetic on a row costs as much as reading this many values.
ROW_COST = 12


def central_path(
    design: SortedDesign, y: Floats, weights: Floats, quantile: float, goal: float
) -> tuple[Coefs, Floats]:
    """Return coefficients and duals whose relative gap is under `goal`, if that can be reached.

    The path starts from coefficients of zero. The duals are not yet quite balanced.
    """
    n, mass, coefs = len(y), float(weights.sum()), design.zeros()
    state = aligned_zeros(PER_LOWER + 1, padded(n) + LANES)
    factors, moves, curvatures = (state[row, :n] for row in (FACTOR, MOVE, kernels.THETA))

    def on_blocks[Result](kernel: Callable[..., Result], *arguments: float) -> list[Result]:
        return map_blocks(
            lambda start, stop: kernel(state, start, stop, *arguments), n, ROW_COST, design.n_jobs
        )

    def longest_steps() -> list[float]:
        return np.min(on_blocks(kernels.longest_steps), axis=0).tolist()

    coefs.of_groups[:] = level = np.quantile(y[:: n // 5000 + 1], quantile)
    state[WEIGHT, :n], moves[:] = weights, y - level
    sizes = np.abs(moves)
    barrier = max(float(weights @ sizes) / mass, formulas.LIGHT_BARRIER * float(sizes.mean()))
    if not barrier:
        return coefs, np.zeros(n)
    on_blocks(kernels.centre, barrier)
    primal, dual, overshoots = 0.0, 0.0, False
    for number in range(MAX_STEPS):
        gap, loss = np.sum(
            on_blocks(kernels.move_and_predict, quantile, primal, dual, overshoots), axis=0
        )
        if not gap > max(goal * loss, ROUNDING * barrier * mass):
            break
        unexplained = max(UNEXPLAINED * gap / loss, _least_unexplained(design))
        unit = gap / (2 * n)
        equations = NormalEquations(design, curvatures, unexplained)
        equations.solve(factors, moves, PREDICTOR_ERROR * unit)
        primal, dual = (min(length, 1.0) for length in longest_steps())
        after = sum(on_blocks(kernels.gap_after, primal, dual))
        progress, aim = formulas.next_barrier.py_func(gap, after, mass)  # type: ignore[attr-defined]
        on_blocks(kernels.aim_at_path, quantile, aim, min(primal, dual))
        step = equations.solve(factors, moves, CORRECTOR_ERROR * unit * progress**2)
        primal, dual = formulas.step_lengths.py_func(*longest_steps(), progress)  # type: ignore[attr-defined]
        if overshoots := bool(number < BOLD_STEPS and gap > BOLD_GAP * loss):
            primal, dual = (min(BOLDNESS * one, 1 - (1 - one) / BOLDNESS) for one in (primal, dual))
        coefs = coefs.moved(primal, step)
    return coefs, formulas.duals(state, n, quantile)


def balanced(
    design: SortedDesign, duals: Floats, weights: Floats, quantile: float
) -> Iterator[Floats]:
    """Yield attempts to put the duals near a bound on it, and let the rest take up X'Wd.

    Where the optimum is not unique, the duals on their bounds balance by themselves, and exactly.
    """
    moves = np.empty(len(duals))
    some = duals[:: len(duals) // 5000 + 1]
    settled = np.quantile(np.minimum(quantile - some, some - (quantile - 1)), 0.1)
    bound = min(quantile, 1 - quantile)
    for reach in np.minimum(np.multiply(REACHES, np.sqrt(settled * bound)), MAX_REACH * bound):
        moved = np.where(duals > quantile - reach, quantile, duals)
        moved[moved < quantile - 1 + reach] = quantile - 1
        freedom = (quantile - moved) * (moved - (quantile - 1))
        equations = NormalEquations(design, weights * freedom, _least_unexplained(design))
        for _ in range(BALANCE_ROUNDS):
            equations.solve(weights * moved, moves)
            yield (moved := np.clip(moved - freedom * moves, quantile - 1, quantile))


def _least_unexplained(design: SortedDesign) -> float:
    """At a vertex each node has one row that counts, and each border column just one more."""
    return VERTEX / max(design.layout.n_nodes, 1)
