"""Synthetic studies of tied targets with fixed effects, many levels or a curve.

Each has a treatment `d`, a continuous control `x`, and a flag `f` that does nothing. The true
slopes are those of a very large sample, whose panels are as short as the small ones'.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.inputs import Floats
from benchmarks.tied_targets import heaped

TERMS = ["d", "x", "f"]
STATES, YEARS = 40, 10

# A target is made from each row's index and its standard normal noise.
type Target = Callable[[np.random.Generator, Floats, Floats], Floats]


def counts(_: np.random.Generator, index: Floats, noise: Floats) -> Floats:
    return _poisson(np.exp(1 + index / 3), noise)


def rare_counts(_: np.random.Generator, index: Floats, noise: Floats) -> Floats:
    return _poisson(np.exp(-0.2 + index / 3), noise)


def wages(random: np.random.Generator, index: Floats, noise: Floats) -> Floats:
    return heaped(random, np.exp(2.8 + index / 10 + noise / 2), 0.25, 1, 1, 5)


def log_wages(random: np.random.Generator, index: Floats, noise: Floats) -> Floats:
    return np.log(np.maximum(wages(random, index, noise), 1))


def scores(_: np.random.Generator, index: Floats, noise: Floats) -> Floats:
    return np.round(index + 3 * noise)


def hours(random: np.random.Generator, index: Floats, noise: Floats) -> Floats:
    free = heaped(random, 38 + 3 * index + 11 * noise, 1, 5, 5)
    return np.where(random.random(len(free)) < 0.4, 40, free)


def _poisson(means: Floats, noise: Floats) -> Floats:
    levels, chances, y = stats.norm.cdf(noise), np.exp(-means), np.zeros(len(means))
    while (is_beyond := (levels := levels - chances) > 1e-12).any():
        y += is_beyond
        chances = chances * means / np.maximum(y, 1)
    return y


class Study(NamedTuple):
    target: Target
    formula: str
    n: int
    slopes: tuple[float, float]  # These are the index's, on d and x.
    groups: int = STATES
    periods: int = 0  # Each group is a person with so many rows, or else a state.
    is_clustered: bool = False

    def table(self, random: np.random.Generator, n: int) -> pd.DataFrame:
        """In a state, treatment starts in some year. With clusters, each year has a shock."""
        fixed, noise = np.random.default_rng(1), random.normal(size=n)
        if self.periods:
            g, t = np.divmod(np.arange(n), self.periods)
            index, d = random.normal(size=n)[g], random.random(n) < 0.4
        else:
            g, t = random.integers(self.groups, size=n), random.integers(YEARS, size=n)
            index, d = fixed.normal(size=self.groups)[g], random.random(n) < 0.4
            if "+ t" in self.formula:
                index += 0.3 * fixed.normal(size=YEARS)[t]
                d = t >= fixed.integers(2, 2 * YEARS, size=self.groups)[g]
            if self.is_clustered:
                # A larger sample has shocks of as many rows each, so that they average out.
                cells = (np.arange(n) // self.n * self.groups + g) * YEARS + t
                noise = (3 * noise + random.normal(size=cells.max() + 1)[cells]) / np.sqrt(10)
        x, f = random.normal(size=n), random.random(n) < 0.5
        y = self.target(random, index + self.slopes[0] * d + self.slopes[1] * x, noise)
        z = random.random(n)
        return pd.DataFrame({"y": y, "d": 1.0 * d, "x": x, "f": 1.0 * f, "z": z, "g": g, "t": t})


TWO_WAY, PERSON, LEVELS = (f"y ~ d + x + f {rest}" for rest in ("| g + t", "| g", "+ C(g)"))
CURVE = "y ~ d + x + f + s(z)"

# The method was shaped on studies like these.
TUNING = {
    "counts, states and years, no slopes": Study(counts, TWO_WAY, 4000, (0, 0)),
    "counts, states and years": Study(counts, TWO_WAY, 4000, (0.5, 0.25)),
    "counts, 8 states and years": Study(counts, TWO_WAY, 20_000, (0.3, 0.1), groups=8),
    "hours, states and years": Study(hours, TWO_WAY, 4000, (0.5, 0.2)),
    "counts, persons × 5": Study(counts, PERSON, 2000, (0.5, 0.2), periods=5),
    "counts, `C(g)` of 100": Study(counts, LEVELS, 4000, (0.5, 0.1), groups=100),
    "heaped wages, states and years": Study(wages, TWO_WAY, 4000, (1, 0.3)),
    "heaped wages, persons × 5": Study(wages, PERSON, 2000, (0, 0), periods=5),
    "scores, persons × 10, clustered": Study(
        scores, PERSON, 2000, (0.7, 0.3), periods=10, is_clustered=True
    ),
    "counts, a curve": Study(counts, CURVE, 2000, (0.5, 0.1)),
    "heaped wages, a curve": Study(wages, CURVE, 2000, (0.5, 0.1)),
}
HELD_OUT = {
    "counts, states and years, clustered": Study(
        counts, TWO_WAY, 4000, (0.4, 0), is_clustered=True
    ),
    "rare counts, states and years": Study(rare_counts, TWO_WAY, 4000, (0.8, 0.3)),
    "rare counts, persons × 4": Study(rare_counts, PERSON, 2000, (1, 0.3), periods=4),
    "heaped wages, states and years, clustered": Study(
        wages, TWO_WAY, 10_000, (0.3, 0.1), is_clustered=True
    ),
    "log of heaped wages, states and years": Study(log_wages, TWO_WAY, 10_000, (0.3, 0.1)),
    "hours, persons × 6": Study(hours, PERSON, 3000, (1, 0.3), periods=6),
    "heaped wages, `C(g)` of 100, clustered": Study(
        wages, LEVELS, 8000, (0.4, 0.1), groups=100, is_clustered=True
    ),
    "log of heaped wages, a curve": Study(log_wages, CURVE, 5000, (0.3, 0.1)),
    "scores, a curve, clustered": Study(scores, CURVE, 6000, (0.6, 0.05), is_clustered=True),
}
