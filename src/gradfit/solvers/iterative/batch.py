"""Batch descent with nothing to tune: L-BFGS (Liu and Nocedal 1989) from a sampled preconditioner.

Each epoch reads all the rows for one gradient. The preconditioner undoes the columns' scales and
correlations, the last few steps correct what the sample got wrong, and a line search makes sure
that the loss falls.
"""

from collections import deque
from collections.abc import Iterator

from gradfit.arrays import Floats
from gradfit.losses.criterion import Criterion
from gradfit.solvers.iterative.continuation import sharpened
from gradfit.solvers.iterative.driver import Step
from gradfit.solvers.iterative.objective import Objective, Point

# Steps remembered. More help on a fixed curvature, and mislead on one that changes.
MEMORY = 8
# A step must gain this share of what its slope promised.
SUFFICIENT = 1e-4
MAX_CUTS = 30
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
        better, length = _search(objective, point, direction)
        change, bend = better.coef - point.coef, point.pull - better.pull
        if change @ bend > 1e-10 * length * (direction @ point.pull):
            memory.append((change, bend))
        else:
            memory.clear()
        point, span, age = better, objective.move(change), age + 1
        if age == SAMPLE_EPOCHS:
            objective.measure_all_rows()
        root = objective.root(point.coef, point.stand_in, span)
        gap = objective.gap(point, root)
        yield Step(point.coef, point.loss, length, lambda gap=gap: gap, point.coef[None])  # type: ignore[misc]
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


def _search(objective: Objective, point: Point, direction: Floats) -> tuple[Point, float]:
    """A lower point along the direction and its distance, or the same point if there is none."""
    slope, length = float(point.pull @ direction), 1.0
    for _ in range(MAX_CUTS if slope > 0 else 0):
        trial = objective.at(point.coef + length * direction, point.stand_in)
        ahead = float(trial.pull @ direction)
        gain = point.value - trial.value
        # Outliers can hide a small gain in the rounding of the loss, but not in its slope.
        if abs(gain) < 1e-13 * abs(point.value):
            gain = length * (slope + ahead) / 2
        if gain >= SUFFICIENT * length * slope:
            return trial, length
        length *= min(max(slope / (slope - ahead), 0.1), 0.5) if ahead < 0 else 0.1
    return point, 0.0
