"""What a solver needs to know of an `s(...)` term, and what it finds out about one."""

from dataclasses import dataclass
from typing import Literal

from gradfit.runtime.arrays import Floats

type Shape = Literal["increasing", "decreasing", "convex", "concave"]


@dataclass(frozen=True, eq=False)
class Axis:
    """One direction of a term's grid of coefficients.

    Along a line or a cycle the term is straight between knots, and each coefficient is its value at
    one knot. Along levels there is a coefficient for each, and their order means nothing.
    """

    kind: Literal["line", "cycle", "levels"]
    size: int
    knots: Floats | None = None  # These ascend. Levels have none.
    period: float | None = None  # A cycle's last knot joins its first after this distance.
    name: str = ""  # Axes that have one name and one kind run along the same column.


@dataclass(frozen=True, eq=False)
class Smooth:
    """A term whose coefficients lie on a grid, with the last axis changing fastest.

    In every row, the term's columns add up to one.
    """

    name: str
    first: int  # This is its first column of X, which does not count any intercept.
    axes: tuple[Axis, ...]
    shape: Shape | None = None  # This holds along the first line.


@dataclass(frozen=True, eq=False)
class SmoothFit:
    """One term of one fit."""

    df: float  # These are its effective degrees of freedom.
    mean: float  # This is the term's weighted mean over the training rows.
    deviation: float  # This is its standard deviation there.
    std_errors: Floats | None = None  # Each coefficient, less the mean, has one.
