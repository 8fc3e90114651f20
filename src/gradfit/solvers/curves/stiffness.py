"""The stiffness of each penalty, by the marginal likelihood of a working least-squares problem.

A plain Fellner-Schall update needs a factorisation for each of its many steps. Here one
factorisation gives what the data and all the other coordinates say about each coordinate, which is
the cavity of expectation propagation. Many updates then run on those alone, as if they were
independent. The two methods have the same fixed point.
"""

import math
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.curves.coordinates import CurveCoordinates
from gradfit.solvers.curves.equations import Factor
from gradfit.solvers.curves.kernels.stiffness import fellner_schall

# A term must show more than the likelihood asks, or chance would bend a straight line, so its noise
# is taken to be larger by this share (Kim and Gu 2004).
CAUTION = 1.0
# That share halves at this many degrees of freedom.
CAUTION_DF = 3.0
# The noise of a curve's straight part is multiplied by this instead, so a slope is shrunk less.
STRAIGHT = 0.6
# For its band, a term may be as large as if its noise were smaller, by a factor that falls from
# 1 plus this as it gains degrees of freedom.
DOUBT = 3.0
# For a band, each penalty is also taken to leave at least this many degrees of freedom.
DOUBTED_DF = 4.0
# A rare level has fewer rows than this.
RARE_ROWS = 5.5
# It also has under this share of all the rows.
RARE_SHARE = 0.01
# A rare level may be no more than an outlier, so its squared z-score counts for at most this.
MOST_SQUARE = 2.25
# That limit rises to this share of the number of levels, if that is more.
MOST_SHARE = 0.25
# Each factorisation is followed by this many updates.
STEPS = 30
# A stiffness changes by at most this factor at first. Each reversal takes its square root.
REACH = 50.0
# A penalty leaves at least this many degrees of freedom.
LEAST_DF = 1e-4
# Each update starts from a stiffness that leaves at least this many.
RESTART_DF = 0.1
# A penalty is at least this share of the usual information, which keeps the equations definite.
SLACKEST = 1e-9
# At first there are at least this many rows for each degree of freedom.
START_ROWS = 20
# A coordinate has at least this share of its precision as information, which covers rounding.
LEAST_INFORMATION = 1e-9


class Stiffness(NamedTuple):
    values: Floats
    reach: Floats  # Each may change by this logarithm in the next update.
    moves: Floats  # These are the logarithms of the last changes.

    @classmethod
    def at(cls, values: Floats) -> Stiffness:
        return cls(values, np.full(len(values), np.log(REACH)), np.zeros(len(values)))


class _Cavity(NamedTuple):
    """What the data and the other coordinates say about each, for noise of variance 1."""

    information: Floats
    scores: Floats

    @classmethod
    def of(cls, factor: Factor, coef: Floats, variance: Floats | float) -> _Cavity:
        # A coordinate that the factor had to skip has no variance, and says nothing.
        own, total = factor.precision, 1 / np.where(factor.variances > 0, factor.variances, np.inf)
        information = np.maximum(total - own, LEAST_INFORMATION * own)
        return cls(information, coef * total / np.sqrt(variance))

    def clipped(self, squares: Floats, precision: Floats) -> _Cavity:
        """Limit each score to this multiple of its expected square."""
        a, scores, places = self.information, self.scores.copy(), np.isfinite(squares)
        limits = np.sqrt(squares[places] * a[places] * (1 + a[places] / precision[places]))
        scores[places] = scores[places].clip(-limits, limits)
        return _Cavity(a, scores)

    def likelihood(self, precision: Floats, free: int) -> float:
        """Return the log marginal likelihood of all but the first coordinates, less a constant."""
        a, b, s = self.information[free:], self.scores[free:], precision[free:]
        return float((b * b / (a + s) - np.log1p(a / s)).sum()) / 2


def _safeguards(
    coordinates: CurveCoordinates, information: Floats, n: float
) -> tuple[Floats, Floats]:
    """Return each coordinate's share of added noise, and the limit on its squared z-score."""
    caution, most_squares = np.zeros(coordinates.size), np.full(coordinates.size, np.inf)
    for term, _, at in coordinates.terms:
        counts = [axis.size for axis in term.smooth.axes if axis.kind == "levels"]
        # Chance evens out over many levels.
        caution[at] = CAUTION / math.sqrt(max(math.prod(counts) - 1, 1))
        if len(counts) == len(term.smooth.axes) == 1:
            is_rare = information[at] < information[at].sum() * min(RARE_ROWS / n, RARE_SHARE)
            most_squares[at][is_rare] = max(MOST_SQUARE, MOST_SHARE * counts[0])
    return caution, most_squares


class Penalties:
    """All the penalties, as the entries of a matrix with a row for each."""

    def __init__(self, coordinates: CurveCoordinates, information: Floats, n: float) -> None:
        """`information` is the diagonal of a Gram matrix, which sets the scale of each penalty."""
        rows = [
            (places.start + np.flatnonzero(values), values[values > 0])
            for term, _, places in coordinates.terms
            for values in term.penalties
        ]
        places, values = zip(*rows, strict=True)
        self._owners = np.arange(len(rows)).repeat(list(map(len, places)))
        self._places, self._values = np.concatenate(places), np.concatenate(values)
        self._terms = [places for _, _, places in coordinates.terms]
        self._straight = [
            places.start
            for term, _, places in coordinates.terms
            if [axis.kind for axis in term.smooth.axes] == ["line"]
        ]
        self._size, self._free = coordinates.size, coordinates.free
        self._caution, self._most_squares = _safeguards(coordinates, information, n)
        information = np.maximum(information, LEAST_INFORMATION * (information.mean() or 1))
        ratios = [np.sort(information[at] / each) for at, each in rows]
        self._medians = np.array([each[len(each) // 2] for each in ratios])
        # At a high stiffness, a penalty leaves this many degrees of freedom over that stiffness.
        self._totals = np.array([each.sum() for each in ratios])
        start = np.maximum(self._medians, self._totals * len(rows) * START_ROWS / n)
        self.start = Stiffness.at(start)
        self.slackest = self.precision(SLACKEST * self._medians)

    def precision(self, stiffness: Floats) -> Floats:
        """Return the diagonal of the penalties' sum."""
        return np.bincount(self._places, stiffness[self._owners] * self._values, self._size)

    def updated(
        self, stiffness: Stiffness, factor: Factor, coef: Floats, variance: float
    ) -> tuple[Stiffness, float]:
        """Return a better stiffness, and about how much log likelihood that gains.

        `coef` solves the factor's equations, for a target whose noise has this variance.
        """
        caution = 1 + self._caution / (1 + self._term_df(factor) / CAUTION_DF)
        caution[self._straight] = STRAIGHT
        cavity = _Cavity.of(factor, coef, caution * variance)
        cavity = cavity.clipped(self._most_squares, factor.precision)
        new = self._optimised(stiffness, cavity)
        before = cavity.likelihood(factor.precision, self._free)
        after = cavity.likelihood(self.precision(new), self._free)
        moves = np.log(new / stiffness.values)
        reach = np.where(moves * stiffness.moves < 0, stiffness.reach / 2, stiffness.reach)
        return Stiffness(new, reach, moves), after - before

    def plausible(self, stiffness: Floats, factor: Factor, coef: Floats, variance: float) -> Floats:
        """Return a precision that the data do not rule out, for the bias that a band allows for."""
        doubt = 1 + DOUBT / (1 + (self._term_df(factor) / CAUTION_DF) ** 2)
        new = self._optimised(Stiffness.at(stiffness), _Cavity.of(factor, coef, variance / doubt))
        return self.precision(np.minimum(new, self._totals / DOUBTED_DF))

    def _term_df(self, factor: Factor) -> Floats:
        """Give each coordinate the degrees of freedom of its whole term."""
        df = np.zeros(self._size)
        for places in self._terms:
            df[places] = factor.df[places].sum()
        return df

    def _optimised(self, stiffness: Stiffness, cavity: _Cavity) -> Floats:
        # A penalty that has removed its term must be able to let it back in one update.
        new = np.minimum(stiffness.values, self._totals / RESTART_DF)
        reach = np.exp(stiffness.reach)
        lowest = np.maximum(new / reach, SLACKEST * self._medians)
        highest = np.minimum(stiffness.values * reach, self._totals / LEAST_DF)
        entries = self._owners, self._places, self._values
        fellner_schall(entries, *cavity, new, np.array([lowest, highest]), STEPS)
        return new
