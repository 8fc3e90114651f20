"""The transforms that learn from the training rows, with formulaic's names and meanings.

What one learns is a plain list of numbers, which is saved in model files. They are computed here so
that no release of another library can change what a saved model predicts.

Each transform takes the values and a function, `state`, and returns a column or a list of them. It
gives `state` its way to learn from all the training values, and gets back the numbers, whether
they are learnt now or were saved.
"""

from collections.abc import Callable, Iterable
from functools import singledispatch

import numpy as np
lazy from scipy.interpolate import BSpline, CubicSpline

from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series

# This limits the degree of a polynomial, and the columns or knots of a spline.
MAX_BASIS = 100

type Learner = Callable[[Series], Iterable[float]]
type GetState = Callable[[Learner], Floats]


class Spanning(list[Floats]):
    """Columns that add up to one, so that like a category's they can replace the intercept."""


def _count(name: str, value: object, least: int) -> int:
    if not (isinstance(value, int) and least <= value <= MAX_BASIS):
        raise ValueError(f"{name} must be a whole number from {least} and up to {MAX_BASIS}")
    return value


def _mean(values: Series) -> float:
    return float(values.sum()) / values.size


def center(x: Floats, state: GetState) -> Floats:
    """Subtract the training mean, which is the state."""
    (mean,) = state(lambda values: [_mean(values)])
    return x - mean


def scale(x: Floats, state: GetState) -> Floats:
    """Standardise by the training mean and sample standard deviation, which are the state."""

    def learn(values: Series) -> list[float]:
        mean = _mean(values)
        squares = values.sum(lambda part: (part - mean) ** 2)
        return [mean, float(np.sqrt(squares / (values.size - 1)))]

    mean, deviation = state(learn)
    return (x - mean) / deviation


def poly(x: Floats, state: GetState, degree: int = 1, raw: bool = False) -> list[Floats]:
    """Return orthonormal polynomials. The state has the terms of their three-term recurrence."""
    if _count("degree", degree, 1) and raw:
        return [x**power for power in range(1, degree + 1)]

    def learn(values: Series) -> list[float]:
        few = values.each(lambda part: np.unique(part)[: degree + 1].copy())
        if len(np.unique(np.concatenate(few))) <= degree:
            raise ValueError("the degree must be less than the number of distinct values")
        terms = [values.size**0.5]
        for _ in range(degree):
            terms.append(float(values.sum(lambda part: part * _orthonormal(part, terms)[-1] ** 2)))
            squares = values.sum(lambda part: _orthonormal(part, [*terms, 1])[-1] ** 2)
            terms.append(float(squares) ** 0.5)
        return terms

    return _orthonormal(x, state(learn).reshape(2 * degree + 1).tolist())[1:]


def _orthonormal(x: Floats, terms: list[float]) -> list[Floats]:
    """Return the polynomials from degree zero, as far as the terms of the recurrence go."""
    found = [zeros := 0 * x, zeros + 1 / terms[0]]
    for before, centre, length in zip(terms[::2], terms[1::2], terms[2::2], strict=False):
        found.append(((x - centre) * found[-1] - before * found[-2]) / length)
    return found[1:]


def bs(
    x: Floats,
    state: GetState,
    df: int | None = None,
    knots: list[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> list[Floats]:
    """Return B-splines, whose end pieces go on past the bounds. The state is bounds and knots."""
    least = _count("degree", degree, 0) + bool(include_intercept)
    inner = len(knots or ()) if df is None else _count("df", df, least) - least
    if knots is not None and len(knots) != inner:
        raise ValueError("df and knots disagree, so give only one of them")

    def learn(values: Series) -> list[float]:
        ends = values.each(lambda part: (part.min(initial=np.inf), part.max(initial=-np.inf)))
        low = np.min(ends, axis=0)[0] if lower_bound is None else lower_bound
        high = np.max(ends, axis=0)[1] if upper_bound is None else upper_bound
        inside = values.where(lambda part: (low <= part) & (part <= high))
        even = inside.quantiles(np.linspace(0, 1, inner + 2))[1:-1]
        return [low, *sorted(even if knots is None else knots), high]

    places = np.pad(state(learn).reshape(inner + 2), degree, "edge")
    # A knot on the upper bound would leave the last piece with no width.
    used = len(places) - max(int(np.count_nonzero(places == places[-1])) - degree - 1, 0)
    basis = BSpline(places[:used], np.eye(used - degree - 1, inner + degree + 1), degree)
    skipped = np.count_nonzero(places == places[0]) - degree - 1
    if skipped > 0:
        basis = BSpline(basis.t[skipped:], basis.c[skipped:], degree)
    columns = b_splines(x, basis)
    return Spanning(columns) if include_intercept else columns[1:]


@singledispatch
def b_splines(x: Floats, basis: BSpline) -> list[Floats]:
    return list(basis(x).T.copy())


def cr(x: Floats, state: GetState, df: int, constraints: str | None = None) -> list[Floats]:
    """Return a natural cubic spline, which is straight beyond its ends.

    The state has its knots and then, if it is centred, the mean of each knot's column.
    """
    if constraints not in (None, "center"):
        raise ValueError("constraints must be 'center'")
    count = _count("df", df, 2) + bool(constraints)

    def learn(values: Series) -> Floats:
        knots = values.quantiles(np.linspace(0, 1, count), True)
        if not constraints:
            return knots
        return np.append(knots, values.sum(lambda part: natural_splines(part, knots)) / values.size)

    knots, *means = state(learn).reshape(-1, count)
    columns = natural_splines(x, knots)
    if not constraints:
        return Spanning(columns)
    if means:  # Model files up to format 2 have none, and were fitted without them.
        columns = [column - mean for column, mean in zip(columns, means[0], strict=True)]
    return columns[1:]


def natural_basis(knots: Floats) -> CubicSpline:
    """Return a spline for each knot, which is one at that knot and zero at the others."""
    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")


@singledispatch
def natural_splines(x: Floats, knots: Floats) -> list[Floats]:
    spline, inside = natural_basis(knots), np.clip(x, *knots[[0, -1]])
    return list(np.array((spline(inside) + spline(inside, 1) * (x - inside)[:, None]).T, order="C"))


LEARNING: dict[str, Callable[..., Floats | list[Floats]]] = {
    "center": center,
    "scale": scale,
    "poly": poly,
    "bs": bs,
    "cr": cr,
}
