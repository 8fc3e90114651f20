"""The curvature of the expected pinball loss, from the rows in a window around the fit.

This is Powell's (1991) estimate with Epanechnikov's kernel, and two changes that keep intervals
honest. The rows that the plane passes through are discounted, since the fit put them there. And a
row whose prediction rests on few others, as in a rare level or a noisy region, gets a wider window.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from gradfit.inference.frame import Frame, Refusal
from gradfit.rows import Band, Cut, Reach, Subset
from gradfit.rows.storage import squared_lengths
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import inverse_root
from gradfit.solvers.quantile.descent import error_probes
from gradfit.solvers.quantile.grid import MOST_AT_ONCE, fits_at_once
from gradfit.solvers.quantile.interior_point import typical_size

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
# A direction with this many times less curvature than usual has its windows widened: by up to the
# second factor at a time, for as long as that is too little, and by up to the third in all.
NOISY, NOISIER, NOISIEST = 2.5, 8.0, 500.0
# Ties are a mass when they pass this many times the rows by which the plane is uncertain.
TIED_ERRORS = 2.0
# With fewer rows in the window for each coefficient, the errors err on the large side.
SPARSE_WINDOW = 5

_TOO_FEW = Refusal("There are too few rows near the fit to estimate its standard errors.")


class Density(NamedTuple):
    """The residuals' density at one fit."""

    curvature: Floats  # Of the summed loss, in orthonormal coordinates.
    rows: float  # For each unit of residual.
    typical: float  # The size of a residual.
    discount: Floats | float  # The part of X'W²X that is due to the rows the fit passes through.
    few: bool  # Whether the window is thin for so many coefficients.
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


class _Kernel(NamedTuple):
    """The weight of each row in a window of a known width."""

    frame: Frame
    width: float
    on_plane: float
    placed: float  # The share of the rows on the plane that the fit put there.
    scale: float  # A row's window over the usual one, for each unit of leverage.
    widest: float
    roots: tuple[Floats, ...]  # Lines for the leverage: as it is, and then allowing for noise.

    def sums(self, near: Subset, residuals: Floats | None = None) -> tuple[Any, ...]:
        """What `_Window.density` needs of a band's rows, or of any whose `residuals` are given."""
        frame = self.frame
        if not len(near):
            return 0.0, 0.0, 0.0, 0, []
        # Most rows of a large table are plainly too usual to need their exact leverage.
        rare: Any = slice(None)
        if residuals is None:
            residuals, rare = near.residuals, PROBE_MARGIN * self.scale * near.uncertainties**2 > 1
        stretches, X = np.ones(len(near)), near.X[rare]
        lengths = [squared_lengths(X, root, frame.rows.n_jobs) + 1e-300 for root in self.roots]
        stretches[rare] = np.maximum(
            lengths[-1] * np.minimum(self.scale, self.widest / lengths[0]), 1
        )
        on_plane = np.abs(residuals) <= self.on_plane
        densities = epanechnikov(residuals, self.width * stretches)
        densities *= (1 - self.placed * on_plane) * (frame.rows.n / frame.df)
        pinned, inside = np.flatnonzero(on_plane), np.flatnonzero(densities)
        discount: Any = 0.0
        if len(pinned):
            discount = frame.gram_of(near.X[pinned], self.placed * near.weights[pinned] ** 2)
        kept = [(near.positions[inside], densities[inside])] if frame.rows.clusters else []
        curvature = frame.gram_of(near.X, near.weights * densities)
        return curvature, float(densities.sum()), discount, len(inside), kept


class _Window:
    """One fit's window. It is measured again while some direction has too few rows in it."""

    def __init__(self, frame: Frame, k: int, rule: str, root: Floats, probes: Floats) -> None:
        """The squared length of `root @ z` is a row's leverage, were it of the usual weight."""
        self._frame, self._k, self._root, self._probes = frame, k, root, probes
        self.quantile = frame.fits[k].criterion.quantile
        self._tail = min(self.quantile, 1 - self.quantile)
        share = min(WINDOW * bandwidth(self.quantile, frame.effective_rows, rule), WIDEST)
        self._count = min(max(int(share * frame.df), FEWEST), frame.df - 1)
        self._share = max(self._count, 1) / frame.df
        self._widest = max(min(WIDEST_RARE, 3 * self._tail) / self._share, 1.0)
        self.residuals = frame.residuals(frame.sample, [k])[0]
        self._typical = typical_size(self.residuals)
        # As `root`, with each direction stretched by how much noisier than usual it has proved.
        self._noisy_root, self._noisiest, self._room = root, 1.0, 1.0

    def refusal(self) -> Refusal | None:
        """What the sample alone shows to be wrong."""
        frame = self._frame
        if (beyond := frame.rows.n * self._tail) < max(1, frame.rank / 4):
            return Refusal(
                f"The tail is too thin for standard errors: {beyond:.2g} rows are expected beyond "
                "the quantile."
            )
        tied = np.count_nonzero(np.abs(self.residuals) <= frame.on_plane[self._k])
        if tied - frame.rank > self._share * len(self.residuals) + FEWEST:
            return _ties(tied / len(self.residuals))
        return None

    def cut(self) -> Cut:
        """A band that should hold the window with some to spare."""
        frame, sizes = self._frame, np.abs(self.residuals)
        expected = (self._count + frame.rank) / frame.rows.n * len(sizes)
        place = min(int(expected + 3 * math.sqrt(expected)) + 5, len(sizes) - 1)
        reach = self._room * max(np.partition(sizes, place)[place], frame.on_plane[self._k])
        square = PROBE_MARGIN * reach * ROWS_EACH / self._share
        shape = Reach(reach, 0.0, square, reach * self._widest * self._noisiest, 0.0)
        rows = (place + 1) / len(sizes) * frame.rows.n + PROBE_MARGIN * ROWS_EACH * frame.rank
        band = Band(frame.planes[self._k], self._probes, shape, 0.0)
        return Cut(band, self.quantile, int(2 * self._room**2 * rows))

    def widen(self) -> Refusal | None:
        """After a band that did not hold the window. None asks for another try."""
        self._room *= 2
        return _TOO_FEW if self._room > 1e3 else None

    def kernel(self, sizes: Floats, reach: float) -> _Kernel | Refusal | None:
        """From the sizes of all the residuals up to `reach`."""
        frame, place = self._frame, self._count + self._frame.rank
        on_plane = frame.on_plane[self._k]
        tied = int(np.count_nonzero(sizes <= on_plane))
        noise = math.sqrt(frame.rows.n * frame.rank * self._tail * (1 - self._tail))
        if tied - frame.rank > min(self._count / 2, TIED_ERRORS * noise):
            return _ties(tied / frame.rows.n)
        width = np.partition(sizes, place)[place] if place < len(sizes) else np.inf
        if width > reach:
            return self.widen()
        roots = self._root @ frame.lines, self._noisy_root @ frame.lines
        return _Kernel(
            frame,
            width,
            on_plane,
            frame.rank / max(tied, frame.rank),
            ROWS_EACH / self._share,
            self._widest,
            roots[: 1 + (self._noisy_root is not self._root)],
        )

    def density(
        self, curvature: Floats, rows: float, discount: Any, inside: int, kept: list[Any]
    ) -> Density | Refusal | None:
        """From a kernel's sums. None asks for another try."""
        if not inside:
            return _TOO_FEW
        if self._finds_noisier_rows(curvature, rows):
            return None
        window: Any = tuple(map(np.concatenate, zip(*kept, strict=True))) or None
        few = inside < SPARSE_WINDOW * self._frame.rank
        return Density(curvature, rows, self._typical, discount, few, window)

    def _finds_noisier_rows(self, curvature: Floats, density: float) -> bool:
        """Whether some direction has far less curvature than the windows were sized for."""
        frame, root = self._frame, self._root
        usual = density * frame.rows.total_weight / frame.rows.n
        relative = root @ curvature @ root.T * (frame.effective_rows / usual)
        identity = np.eye(len(root))
        expected = identity / max(self._noisiest, NOISY)
        if self._noisiest >= NOISIEST or len(inverse_root(relative - expected)) == len(root):
            return False
        self._noisiest *= NOISIER
        self._noisy_root = inverse_root(relative + identity / self._noisiest) @ root
        self._probes = error_probes(self._noisy_root, frame.rank, PROBES) @ frame.lines
        return True


def _ties(share: float) -> Refusal:
    return Refusal(
        f"A mass of ties, {share:.0%} of the rows, lies on the fit, so density-based errors do not "
        "apply.",
        ties=True,
    )


def _windows(frame: Frame, rule: str, places: range) -> dict[int, _Window]:
    scale = frame.rows.total_weight / frame.effective_rows
    root = inverse_root(frame.squared_information) * scale
    probes = error_probes(root, frame.rank, PROBES) @ frame.lines
    return {k: _Window(frame, k, rule, root, probes) for k in places}


def first_cut(frame: Frame, rule: str) -> Cut | None:
    """What `densities` will ask of the rows for the frame's first fit, if anything."""
    if frame.df < 1 or not frame.rank or len(frame.sample) == frame.rows.n:
        return None
    window = _windows(frame, rule, range(1))[0]
    return None if window.refusal() else window.cut()


def densities(frame: Frame, rule: str) -> list[Density | Refusal]:
    """For each fit its density, or the reason that it has none."""
    rows, found = frame.rows, dict[int, Density | Refusal | None]()
    most = fits_at_once(rows, WINDOW * bandwidth(0.5, rows.n, rule) * rows.n)
    most = MOST_AT_ONCE if rows.is_dear else most  # They need not hold their bands.
    measure = _from_all_rows if len(frame.sample) == rows.n else _from_bands
    for first in range(0, len(frame.fits), most):
        windows = _windows(frame, rule, range(first, min(first + most, len(frame.fits))))
        found |= {k: window.refusal() for k, window in windows.items()}
        while left := [k for k in windows if found[k] is None]:
            found |= zip(left, measure(frame, [windows[k] for k in left]), strict=True)
    return [each for each in found.values() if each]


def _from_all_rows(frame: Frame, windows: list[_Window]) -> list[Density | Refusal | None]:
    found: list[Any] = [window.kernel(np.abs(window.residuals), np.inf) for window in windows]
    return [
        window.density(*own.sums(frame.sample, window.residuals))
        if isinstance(own, _Kernel)
        else own
        for window, own in zip(windows, found, strict=True)
    ]


def _from_bands(frame: Frame, windows: list[_Window]) -> list[Density | Refusal | None]:
    cuts = [window.cut() for window in windows]
    visit = frame.rows.within(cuts)
    sizes = visit(dict.fromkeys(range(len(cuts)), lambda near: [np.abs(near.residuals)]))
    found: list[Any] = [
        window.widen() if own is None else window.kernel(np.concatenate(own), cut.band.reach.even)
        for window, cut, own in zip(windows, cuts, sizes.values(), strict=True)
    ]
    if works := {k: own.sums for k, own in enumerate(found) if isinstance(own, _Kernel)}:
        for k, sums in visit(works).items():
            found[k] = windows[k].density(*sums)
    return found
