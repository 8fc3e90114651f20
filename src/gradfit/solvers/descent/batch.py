"""Batch descent with nothing to tune: L-BFGS (Liu and Nocedal 1989) from a sampled preconditioner.

Each epoch reads all the rows for one gradient. The preconditioner undoes the columns' scales and
correlations, the last few steps correct what the sample got wrong, and a line search makes sure
that the loss falls.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial

from gradfit.losses.criterion import Criterion
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.continuation import sharpened
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.objective import Objective

# Steps remembered. More help on a fixed curvature, and mislead on one that changes.
MEMORY = 8
# Epochs on one stand-in after which the sample is taken to have missed something.
SAMPLE_EPOCHS = 12


def batch(
    objective: Objective, coef: Floats, stand_in: Criterion, span: float, tol: float
) -> Iterator[Step]:
    """Epochs from `coef`, which is expected to move predictions by about `span`."""
    point = objective.at(coef, stand_in)
    root = objective.root(coef, stand_in, span)
    memory: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    age = 0
    while True:
        direction = _direction(point.pull, root, memory)
        better, length = objective.search(point, direction)
        change, bend = better.coef - point.coef, point.pull - better.pull
        if change @ bend > 1e-10 * length * (direction @ point.pull):
            memory.append((change, bend))
        else:
            memory.clear()
        point, span, age = better, objective.move(change), age + 1
        if age == SAMPLE_EPOCHS:
            objective.measure_all_rows()
        root, gap = objective.assess(point, span, tol)
        yield Step(point.coef, point.loss, length, partial(float, gap), point.coef[None])
        if sharper := sharpened(objective, point, root, tol):
            point, age = sharper, 0
            root = objective.root(point.coef, point.stand_in, max(span, point.stand_in.width))
            memory.clear()


def _direction(pull: Floats, root: Floats, memory: deque[tuple[Floats, Floats]]) -> Floats:
    shares = []
    for change, bend in reversed(memory):
        shares.append(change @ pull / (change @ bend))
        pull = pull - shares[-1] * bend
    direction = root @ pull @ root
    for (change, bend), share in zip(memory, reversed(shares), strict=True):
        direction = direction + (share - bend @ direction / (change @ bend)) * change
    return direction
