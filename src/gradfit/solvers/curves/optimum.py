"""Take estimates whose stiffness is settled to their optima, and prove it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.losses.families import SQUARED
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks
from gradfit.solvers.curves.certificate import bounds, penalised_excess, tame_loss
from gradfit.solvers.curves.descent import Estimate, descend
from gradfit.solvers.curves.equations import Factor
from gradfit.solvers.curves.learning import Working
from gradfit.solvers.curves.noise import SPAN
from gradfit.solvers.curves.objective import curvatures
from gradfit.solvers.solution import LOSS_FLOOR, relative_gap

# The Hessian is renewed at most this many times.
MAX_RENEWALS = 12
# Each Hessian serves for at most this many steps.
STEPS = 30
# The first Hessian takes this share from the expected one, where no rows are near the fit.
EXPECTED_SHARE = 0.1
# Each renewal multiplies that share, the curvature's span and the descent's tolerance by this.
SHARPENING = 0.25
# A descent aims at this share of the tolerance, since the proof is a little looser than its test.
AIM = 0.1
# The limits of y grow by this factor. A fit that went further would leave other rows no digits.
FARTHER = 1e4


class Optimum(NamedTuple):
    gap: float
    factor: Factor  # This has the Hessian from which the degrees of freedom and the errors come.


def optima(
    working: Working, estimates: Sequence[Estimate], total_weight: float, tol: float
) -> list[Optimum]:
    working = replace(working, objective=working.objective.reaching(FARTHER))
    scale, allowed, floors = total_weight / working.sample.total_weight, {}, {}
    for one, residuals in zip(estimates, working.residuals(estimates), strict=True):
        floors[one] = total_weight * abs(one.loss.values(np.array([-1, 1]) * working.usual)).mean()
        factors = residuals.weights * residuals.scales
        size = scale * float(tame_loss(one.loss, residuals.values, working.usual) @ factors)
        allowed[one] = AIM * tol * max(size, LOSS_FLOOR * floors[one])

    def is_close(one: Estimate, neg_gradient: Floats, gain: float) -> bool:
        return bool(gain + penalised_excess(one, neg_gradient) <= allowed[one])

    found, pending = dict[Estimate, Optimum](), list(estimates)
    for renewal in range(MAX_RENEWALS):
        _renew(working, pending, SHARPENING**renewal)
        descend(working.objective, pending, is_close, STEPS)
        checked = bounds(working.objective.reaching(np.inf), pending, working.usual)
        for one, (excess, size) in zip(pending, checked, strict=True):
            gap = relative_gap(excess, size, floors[one])
            found[one] = Optimum(gap, found[one].factor if renewal else one.factor)
            allowed[one] *= SHARPENING
        if not (pending := [one for one in pending if not found[one].gap <= tol]):
            break
    return [found[one] for one in estimates]


def _renew(working: Working, estimates: Sequence[Estimate], sharpness: float) -> None:
    """Give each estimate the factor of the Hessian that its own residuals give."""
    objective, share = working.objective, EXPECTED_SHARE * sharpness
    losses = [(one.loss, SPAN * one.bend * sharpness, one.curvature) for one in estimates]

    def factors(weights: Floats, residuals: Floats, scales: Floats) -> list[Floats]:
        return [
            curvatures(loss, own, span) * weights * ((1 - share) / mean) / scales
            for (loss, span, mean), own in zip(losses, residuals, strict=True)
        ]

    if estimates[0].loss.family is SQUARED:
        estimates[0].factor = working.factor(estimates[0].stiffness)
        return
    raw = objective.raw_grams(np.array([one.coef for one in estimates]), factors)

    def renew(k: int) -> None:
        gram = objective.coordinates.gram(raw[k]).plus(share, working.gram)
        estimates[k].factor = working.factor(estimates[k].stiffness, gram)

    map_tasks(renew, len(estimates), working.sample.n_jobs)
