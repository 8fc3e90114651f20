"""The columns of `bs` and `cr` for one row, as polynomials between their knots."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
lazy from scipy.interpolate import BSpline

from gradfit.design.scalar.graph import Node, as_array, interval, take
from gradfit.design.terms.transforms import b_splines, natural_basis, natural_splines
from gradfit.runtime.arrays import Floats

# Above this degree, the powers of a piece would cancel too many of their digits.
MAX_DEGREE = 20


@b_splines.register(Node)
def _b_splines(x: Node, basis: BSpline) -> list[Floats]:  # type: ignore[misc]
    if basis.k > MAX_DEGREE:
        raise ValueError(f"a query takes a degree of up to {MAX_DEGREE}")
    edges = np.unique(basis.t)
    centres = (edges[:-1] + edges[1:]) / 2
    return _pieces(x, edges[1:-1], centres, _taylor(basis, centres, basis.k))


@natural_splines.register(Node)
def _natural_splines(x: Node, knots: Floats) -> list[Floats]:  # type: ignore[misc]
    centres = np.append(knots[0], knots)
    coefficients = _taylor(natural_basis(knots), centres, 3)
    coefficients[2:, [0, -1]] = 0  # It is straight beyond its ends.
    return _pieces(x, knots, centres, coefficients)


def _taylor(spline: Callable[[Floats, int], Floats], centres: Floats, degree: int) -> Floats:
    """Return a coefficient for each power, piece and column."""
    return np.array([spline(centres, k) / math.factorial(k) for k in range(degree + 1)])


def _pieces(x: Node, edges: Floats, centres: Floats, coefficients: Floats) -> list[Floats]:
    piece = interval(edges, x)
    offset = x - take(centres, piece)

    def horner(by_power: Floats) -> Node:
        highest_first = [take(row, piece) for row in by_power[::-1]]
        return reduce(lambda total, lower: total * offset + lower, highest_first)

    return [as_array(horner(column)) for column in coefficients.transpose(2, 0, 1)]
