"""Each term in a basis in which all its penalties are diagonal.

Along a line or a cycle there are two penalties: on the steps from knot to knot, and on the changes
of slope. Their generalised eigenvectors make both diagonal. The second shrinks a curve towards a
straight line, and the first shrinks all of it, that line included, towards nothing.

A grid is a sum of components, one for each set of its axes, as in an analysis of variance (Wood,
Scheipl and Faraway 2013). Each has its own penalties, and is left out if another term has it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.smooths import Axis, Smooth

# Up to this size, one product with the whole basis is quicker than one for each axis.
SMALL_GRID = 120

type Component = tuple[int, ...]  # It varies along these axes of its term.


class AxisBasis(NamedTuple):
    """The basis along one axis. Its first vector is the constant, and the fields omit that one."""

    vectors: Floats | None  # These are columns. Levels have none, since each is its own vector.
    bends: Floats  # These are the squared changes of slope. The squared steps add up to 1.
    sizes: Floats  # These are the mean squares.

    @property
    def width(self) -> int:
        return 1 + len(self.sizes)

    def expand(self, values: Floats) -> Floats:
        """Turn the middle axis of three from coefficients of the vectors into values at knots."""
        return values[:, :1] + values[:, 1:] if self.vectors is None else self.vectors @ values

    def reduce(self, values: Floats) -> Floats:
        """Apply the transpose of `expand`."""
        if self.vectors is None:
            return np.concatenate([values.sum(axis=1, keepdims=True), values], axis=1)
        return self.vectors.T @ values


@dataclass(frozen=True, eq=False)
class Term:
    smooth: Smooth
    margins: list[AxisBasis]
    kept: Indices  # These products of the margins' vectors are the term's coordinates.
    penalties: list[Floats]  # Each has a value for each coordinate.

    @cached_property
    def size(self) -> int:
        return size_of(self.smooth)

    @cached_property
    def _vectors(self) -> Floats | None:
        return self._expand_by_axes(np.eye(len(self.kept))) if self.size <= SMALL_GRID else None

    def expand(self, coef: Floats) -> Floats:
        """Turn columns of coordinates into columns of values on the grid."""
        return self._expand_by_axes(coef) if self._vectors is None else self._vectors @ coef

    def reduce(self, values: Floats, out: Floats | None = None) -> Floats:
        """Apply the transpose of `expand`."""
        if self._vectors is not None:
            return np.matmul(self._vectors.T, values, out=out)
        before = 1
        for margin, axis in zip(self.margins, self.smooth.axes, strict=True):
            values = margin.reduce(values.reshape(before, axis.size, -1))
            before *= margin.width
        return values.reshape(before, -1).take(self.kept, axis=0, out=out, mode="clip")

    def _expand_by_axes(self, coef: Floats) -> Floats:
        values, before = np.zeros((math.prod(one.width for one in self.margins), coef.shape[1])), 1
        values[self.kept] = coef
        for margin, axis in zip(self.margins, self.smooth.axes, strict=True):
            values = margin.expand(values.reshape(before, margin.width, -1))
            before *= axis.size
        return values.reshape(before, -1)


def size_of(smooth: Smooth) -> int:
    return math.prod(axis.size for axis in smooth.axes)


def components_of(smooths: Sequence[Smooth]) -> list[list[Component]]:
    """Give each component to the simplest term that has it."""
    taken, found = set[frozenset[object]](), [list[Component]() for _ in smooths]
    for k in sorted(range(len(smooths)), key=lambda k: len(smooths[k].axes)):
        smooth, places = smooths[k], range(len(smooths[k].axes))
        for axes in (one for count in places for one in combinations(places, count + 1)):
            names = frozenset((smooth.axes[j].name or (k, j), smooth.axes[j].kind) for j in axes)
            # A shape is that of the whole term, which therefore needs all its components.
            if names not in taken or len(axes) == len(places) or smooth.shape:
                found[k].append(axes)
            taken.add(names)
    return found


def term_of(smooth: Smooth, components: list[Component], means: Floats) -> Term:
    """The term's vectors are centred by the `means` of its columns."""
    places, shares = set(range(len(smooth.axes))), means.reshape([a.size for a in smooth.axes])
    margins = [
        _axis_basis(axis, shares.sum(tuple(places - {j}))) for j, axis in enumerate(smooth.axes)
    ]
    grid = np.arange(math.prod(one.width for one in margins)).reshape([m.width for m in margins])
    parts = [
        grid[tuple(slice(1, None) if j in axes else 0 for j in range(grid.ndim))].ravel()
        for axes in components
    ]
    kept, start, penalties = np.concatenate(parts), 0, []
    for axes, part in zip(components, parts, strict=True):
        for values in _penalties([margins[j] for j in axes]):
            penalties.append(np.zeros(len(kept)))
            penalties[-1][start : start + len(part)] = values
        start += len(part)
    return Term(smooth, margins, kept, penalties)


def _penalties(margins: list[AxisBasis]) -> Iterator[Floats]:
    """Yield the penalties of the interaction of these margins, or of a single one."""

    def along(j: int, values: Floats) -> Floats:
        factors = [values if k == j else margin.sizes for k, margin in enumerate(margins)]
        return reduce(np.multiply.outer, factors).ravel()

    lines = [j for j, margin in enumerate(margins) if margin.vectors is not None]
    yield np.ones(math.prod(len(margin.sizes) for margin in margins))
    yield from (along(j, margins[j].bends) for j in lines if margins[j].bends.any())
    if len(lines) > 1:
        yield np.sum([along(j, np.ones(len(margins[j].sizes))) for j in lines], axis=0)
    elif lines and len(margins) > 1:
        yield along(lines[0], margins[lines[0]].sizes)


def _axis_basis(axis: Axis, shares: Floats) -> AxisBasis:
    if axis.knots is None:
        return AxisBasis(None, np.zeros(axis.size), np.ones(axis.size))
    vectors = np.tri(axis.size, axis.size - 1, -1)
    steps, bends = (matrix @ vectors for matrix in differences(axis))
    whitening = np.linalg.inv(np.linalg.cholesky(steps.T @ steps)).T
    values, rotation = np.linalg.eigh((bends @ whitening).T @ (bends @ whitening))
    if axis.kind == "line":
        values[0] = 0.0  # A straight line has no bend, even from rounding.
    vectors = vectors @ whitening @ rotation
    vectors -= shares @ vectors
    with_constant = np.column_stack([np.ones(axis.size), vectors])
    return AxisBasis(with_constant, values.clip(0), (vectors**2).mean(axis=0))


def differences(axis: Axis) -> tuple[Floats, Floats]:
    """Return the matrices that give the steps between knots, and the changes of slope at them.

    A change is scaled by the harmonic mean of the gaps beside it. With knots at quantiles, a curve
    can then turn the more quickly where it has the more rows.
    """
    assert axis.knots is not None
    knots, values = axis.knots, np.eye(axis.size)
    if axis.period is not None:
        knots, values = np.append(knots, knots[:2] + axis.period), np.vstack([values, values[:2]])
    steps, gaps = np.diff(values, axis=0), np.diff(knots / 2)[:, None]  # Halves cannot overflow.
    before, after = (part / (gaps[:-1] + gaps[1:]) for part in (gaps[:-1], gaps[1:]))
    return steps[: axis.size], 2 * (before * steps[1:] - after * steps[:-1])


def shape_constraints(smooth: Smooth) -> Floats:
    """Return a matrix whose product with the term's values has no negative entry."""
    line = next(axis for axis in smooth.axes if axis.kind == "line")
    steps, bends = differences(line)
    matrix = bends if smooth.shape in ("convex", "concave") else steps
    factors = [matrix if axis is line else np.eye(axis.size) for axis in smooth.axes]
    whole: Floats = reduce(lambda left, right: np.asarray(np.kron(left, right)), factors)
    return whole if smooth.shape in ("increasing", "convex") else -whole


def shaped(smooth: Smooth, values: Floats) -> Floats:
    """Remove any step in the wrong direction, which only rounding can have left."""
    if smooth.shape not in ("increasing", "decreasing"):
        return values
    line = [axis.kind for axis in smooth.axes].index("line")
    running = np.maximum if smooth.shape == "increasing" else np.minimum
    return running.accumulate(values.reshape([axis.size for axis in smooth.axes]), line).ravel()
