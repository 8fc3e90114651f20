"""The curvature of the expected pinball loss, from the rows in a window around the fit.

This is Powell's (1991) estimate with Epanechnikov's kernel, and two changes that keep intervals
honest. The rows that the plane passes through are discounted, since the fit put them there. And a
row whose prediction rests on few others, as in a rare level, gets a wider window.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.inference.frame import Frame
from gradfit.rows import Band, Cut, Reach, Subset
from gradfit.solvers.basis import inverse_root
from gradfit.solvers.exact.descent import error_probes
from gradfit.solvers.exact.grid import fits_at_once
from gradfit.solvers.exact.interior_point import typical_size

NORMAL = NormalDist()
# The window's share of the rows, over the bandwidth. Less is noisier; more is biased in the tails.
WINDOW = 3.0
# The most and the least that a window holds, as a share and as rows.
WIDEST, FEWEST = 0.8, 4
# A row's window is widened until it should hold this many rows for each coefficient that the row
# bears on, or this share of them.
ROWS_EACH, WIDEST_RARE = 15, 0.6
# Projections that estimate a row's leverage in a pass, and by how much they may fall short.
PROBES, PROBE_MARGIN = 15, 5.0


class Density(NamedTuple):
    """The residuals' density at one fit."""

    curvature: Floats  # Of the summed loss, in orthonormal coordinates.
    rows: float  # For each unit of residual.
    typical: float  # The size of a residual.
    # With clusters: the positions of the rows in the window, and their densities.
    window: tuple[Indices, Floats] | None = None


def bandwidth(quantile: float, n: float, rule: str) -> float:
    """On the scale of the quantile: Hall and Sheather (1988) for 95%, or Bofinger (1975)."""
    z = NORMAL.inv_cdf(quantile)
    shape = NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    if rule == "bofinger":
        return (4.5 * shape**2 / n) ** (1 / 5)
    return (NORMAL.inv_cdf(0.975) ** 2 * 1.5 * shape / n) ** (1 / 3)


def epanechnikov(residuals: Floats, widths: Floats | float) -> Floats:
    return 0.75 * np.maximum(1 - (residuals / widths) ** 2, 0) / widths


class _Window:
    def __init__(self, frame: Frame, k: int, rule: str, root: Floats) -> None:
        self._frame, self._k, self._root = frame, k, root
        self.quantile = frame.fits[k].criterion.quantile
        self._tail = min(self.quantile, 1 - self.quantile)
        share = min(WINDOW * bandwidth(self.quantile, frame.effective_rows, rule), WIDEST)
        self._count = min(max(int(share * frame.df), FEWEST), frame.df - 1)
        self._share = max(self._count, 1) / frame.df
        self._widest = max(min(WIDEST_RARE, 3 * self._tail) / self._share, 1.0)
        self._residuals = frame.residuals(frame.sample, [k])[0]
        self._typical = typical_size(self._residuals)

    def refusal(self) -> str | None:
        """What the sample alone shows to be wrong."""
        frame = self._frame
        if (beyond := frame.rows.n * self._tail) < max(1, frame.rank / 4):
            return (
                f"The tail is too thin for standard errors: {beyond:.2g} rows are expected beyond "
                "the quantile."
            )
        tied = np.count_nonzero(np.abs(self._residuals) <= frame.on_plane[self._k])
        if tied - frame.rank > self._share * len(self._residuals) + FEWEST:
            return _ties(tied / len(self._residuals))
        return None

    def cut(self, probes: Floats, widening: float) -> Cut:
        """A band that should hold the window with some to spare."""
        frame, sizes = self._frame, np.abs(self._residuals)
        expected = (self._count + frame.rank) / frame.rows.n * len(sizes)
        place = min(int(expected + 3 * math.sqrt(expected)) + 5, len(sizes) - 1)
        reach = widening * max(np.partition(sizes, place)[place], frame.on_plane[self._k])
        square = PROBE_MARGIN * reach * ROWS_EACH / self._share
        shape = Reach(reach, 0.0, square, reach * self._widest, 0.0)
        rows = (place + 1) / len(sizes) * frame.rows.n + PROBE_MARGIN * ROWS_EACH * frame.rank
        band = Band(frame.planes[self._k], probes, shape, 0.0)
        return Cut(band, self.quantile, int(2 * widening**2 * rows))

    def measure(self, near: Subset, reach: float | None) -> Density | str | None:
        """From all the rows, or from a band's. None if that does not reach across the window."""
        frame, residuals = self._frame, self._residuals if reach is None else near.residuals
        sizes, place = np.abs(residuals), self._count + frame.rank
        on_plane = sizes <= frame.on_plane[self._k]
        tied = np.count_nonzero(on_plane)
        if tied - frame.rank > self._count / 2:
            return _ties(tied / frame.rows.n)
        if place >= len(sizes) or (width := np.partition(sizes, place)[place]) > (reach or np.inf):
            return None
        # Most rows of a large table are plainly too usual to need their exact leverage.
        scale, widths = ROWS_EACH / self._share, np.full(len(near), width)
        rare = slice(None) if reach is None else PROBE_MARGIN * scale * near.uncertainties**2 > 1
        values = near.X[rare] @ self._root.T
        widths[rare] *= np.clip(scale * np.einsum("ij,ij->i", values, values), 1, self._widest)
        densities = epanechnikov(residuals, widths) * (frame.rows.n / frame.df)
        densities[on_plane] *= 1 - frame.rank / max(int(tied), frame.rank)
        if not densities.any():
            return "There are too few rows near the fit to estimate its standard errors."
        curvature = frame.gram_of(near.X, near.weights * densities)
        inside = np.flatnonzero(densities) if frame.rows.clusters else None
        window = None if inside is None else (near.positions[inside], densities[inside])
        return Density(curvature, float(densities.sum()), self._typical, window)


class Ties(str):
    """The reason for having no density, when that is a mass of ties."""


def _ties(share: float) -> Ties:
    return Ties(
        f"A mass of ties, {share:.0%} of the rows, lies on the fit, so density-based errors do not "
        "apply."
    )


def densities(frame: Frame, rule: str) -> list[Density | str]:
    """For each fit its density, or the reason that it has none."""
    rows, sample = frame.rows, frame.sample
    # The length of `root @ x` is the root of a row's leverage, were it of the usual weight.
    root = inverse_root(frame.squared_information) * (rows.total_weight / frame.effective_rows)
    probes, root = error_probes(root, frame.rank, PROBES) @ frame.lines, root @ frame.lines
    found: dict[int, Density | str | None] = {}
    most = fits_at_once(rows.n, rows.width, WINDOW * bandwidth(0.5, rows.n, rule) * rows.n)
    for first in range(0, len(frame.fits), most):
        places = range(first, min(first + most, len(frame.fits)))
        windows = {k: _Window(frame, k, rule, root) for k in places}
        for k, window in windows.items():
            found[k] = window.refusal()
            if len(sample) == rows.n:
                found[k] = found[k] or window.measure(sample, None)
        widening = 1.0
        while cuts := {k: windows[k].cut(probes, widening) for k in places if found[k] is None}:
            splits = rows.split(list(cuts.values()))
            for (k, cut), split in zip(cuts.items(), splits, strict=True):
                if len(split.near) == split.count:
                    found[k] = windows[k].measure(split.near, cut.band.reach.even)
            widening *= 2
    return [each for each in found.values() if each is not None]
