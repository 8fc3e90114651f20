"""Penalised descents, epoch by epoch.

With an automatic rate, a batch epoch is a proximal Newton step, and a stochastic one is a pass of
proximal SVRG. A given rate runs the textbook update with its proximal map.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent import objective as plain
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.proximal import Point, ProximalMethod
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.descent.svrg import ProximalSVRG


def epochs(method: ProximalMethod, point: Point, penalty: Penalty) -> Iterator[Step]:
    """One step of the method in each."""
    while not point.real.objective:  # The start fits perfectly.
        yield Step(point.real.coef, 0.0, 0.0, float)
    while True:
        point, length = method.step(point, penalty)
        real = point.real
        rate, updates = length, real.coef[None]
        if isinstance(method, ProximalSVRG):
            rate, updates = method.rate, method.updates
        yield Step(real.coef, real.objective, rate, partial(float, real.gap), updates)


class Objective:
    """The loss plus the penalty, as the driver and the textbook update see an objective."""

    def __init__(self, method: ProximalMethod, penalty: Penalty, targets: Sample) -> None:
        self._method, self._penalty, self.sample = method, penalty, targets
        self.rows, self.criterion = method.problem.rows, method.problem.criterion
        self.zero_loss = self.sample_loss(self.rows.centred(np.zeros(self.rows.width)))

    def sample_loss(self, coef: Floats) -> float:
        return self.at(coef, self.criterion).loss

    def at(self, coef: Floats, stand_in: Criterion) -> plain.Point:
        real = self._method.at(coef, stand_in, self._penalty).real
        return plain.Point(coef, stand_in, real.objective, real.objective, real.pull, real.gap)

    def gap_at(self, point: plain.Point, tol: float) -> float:
        if self.criterion.has_kink:
            point = self.at(point.coef, self.criterion.softened(tol**0.5 * self._method.spread))
        return point.blur
