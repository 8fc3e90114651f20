"""The Hessian of the expected pinball loss, from the rows in a window around the fit.

This is Powell's (1991) estimate with Epanechnikov's kernel, and two changes that keep intervals
honest. The rows that the fit passes through are discounted, since the fit put them there. And a
row whose prediction rests on few others, as in a rare level or a noisy region, gets a wider window.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import batched
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.lumps import Near, is_lumpy, repeats_often
from gradfit.inference.covariance.sandwich import Refusal, WindowRows
from gradfit.inference.kernels.window import (
    FEWEST,
    NOISIER,
    NOISIEST,
    ROWS_EACH,
    SPARSE_WINDOW,
    WINDOW,
    count_noise,
    density_at,
    interpolated_share,
    is_mass,
    is_too_thin,
    least_curvature,
    stretch_of,
    window_size,
)
from gradfit.rows import Band, BandQuery, Bandwidth, Subset, band_visitor, squared_lengths
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import at, count_of, ranked, size_of, sum_of
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.grid import MAX_AT_ONCE, fits_at_once
from gradfit.solvers.quantile.program import typical_size
from gradfit.solvers.quantile.smoothing import error_probes

# This many projections estimate a row's leverage in a pass, and may fall short by this factor.
PROBES, PROBE_MARGIN = 15, 5.0
# These do as well at half the cost, where the rows are so many that the band has room for them.
FEW_PROBES, WIDE_MARGIN = 7, 15.0
# A projection for each coefficient gives the leverage itself. This many more projections cost as
# much as a band in which that margin gives the usual row one more window.
PROBES_A_WINDOW = 40
# A band leaves room for noisy directions, so that their wider windows seldom need another pass. It
# allows for as much noise as keeps the usual row within this share of its window, up to the second.
ROOM, MOST_ROOM = 0.6, 64.0
# With a projection for each coefficient, a pass costs more than copying the rows for this much.
LEAST_ROOM = 4.7
# A band is expected to hold up to this many rows for each coefficient in its wider windows.
RARE_ROWS = 200
# A sample shows a mass of ties if it does so with this many standard errors to spare.
SURE = 3.0

# A window may "refuse" a mass of ties on the fit, or "pass" it to reach other rows. Or it may
# "stop" as soon as it finds the residuals lumpy, where no density is wanted then.
type OnTies = Literal["refuse", "pass", "stop"]

_TOO_FEW = Refusal(
    "There are too few rows near the fit to estimate its standard errors.", is_lumpy=True
)
_LUMPY = Refusal("Ties in the target leave the residuals with no density.", is_lumpy=True)
_NO_NOISE = Refusal("Every row lies on the fit, so there is no noise to take errors from.")
NORMAL = NormalDist()


class Density(NamedTuple):
    """The density of the residuals at one fit."""

    hessian: Floats  # This is that of the summed loss, for the orthonormal columns.
    total: float  # This is the number of rows for each unit of residual.
    typical_residual: float
    interpolated: Floats | float = 0.0  # The rows that the fit passes through add this to X'W²X.
    has_few_rows: bool = False  # Whether the window is thin for so many coefficients.
    window: WindowRows | None = None  # Only clustered errors need this.
    is_lumpy: bool = False  # Whether ties in the target make the estimate move in steps.
    is_discrete: bool = False  # Whether many values of the target repeat near the fit.


def powell_densities(data: FittedRows, rule: str, on_ties: OnTies) -> list[Density | Refusal]:
    """Return each fit's density, or the reason that it has none."""
    rows, found = data.rows, list[Density | Refusal]()
    at_once = fits_at_once(rows, WINDOW * bandwidth(0.5, rows.n, rule) * rows.n)
    if rows.traits.pass_is_costly:  # Such rows need not hold their bands in memory.
        at_once = MAX_AT_ONCE
    measure = _measure_on_sample if len(data.sample) == rows.n else _measure_in_bands
    for places in batched(range(len(data.fits)), at_once, strict=False):
        windows = _windows(data, rule, places, on_ties)
        while pending := [window for window in windows if window.outcome is None]:
            measure(data, pending)
        found += [window.outcome for window in windows if window.outcome]
    return found


def first_query(data: FittedRows, rule: str) -> BandQuery | None:
    """Return what `powell_densities` will first ask of the rows for a single fit, if anything."""
    if data.df < 1 or not data.rank or len(data.sample) == data.rows.n:
        return None
    (window,) = _windows(data, rule, [0], "refuse")
    return None if window.outcome else window.query()


def _windows(data: FittedRows, rule: str, places: Iterable[int], on_ties: OnTies) -> list[_Window]:
    scale = data.rows.total_weight / data.effective_rows
    root = inverse_root(data.squared_information) * scale
    shared = cache(partial(_probes, data, root))  # Bands that share their probes cost less.
    return [_Window(data, k, rule, root, shared, on_ties) for k in places]


def _probes(data: FittedRows, root: Floats, count: int) -> Floats:
    return error_probes(root, data.rank, count) @ data.transform


def _measure_on_sample(data: FittedRows, windows: list[_Window]) -> None:
    """Measure windows on a sample that holds all the rows."""
    for window in windows:
        near = Near(np.abs(window.residuals), data.sample.y, data.sample.frequencies)
        kernel = window.kernel(near, np.inf)
        while kernel:
            kernel = window.conclude(kernel, kernel.sums(data.sample, window.residuals))


def _measure_in_bands(data: FittedRows, windows: list[_Window]) -> None:
    """Visit each band once for the width of its window, and then to sum its rows."""
    queries = [window.query() for window in windows]
    visit, kernels = band_visitor(data.rows, queries), {}
    gathered = visit(dict.fromkeys(range(len(queries)), _near_rows))
    for k, parts in gathered.items():
        if parts is None:
            windows[k].widen_band()
        elif kernel := windows[k].kernel(Near.joined(parts), queries[k].band.bandwidth.constant):
            kernels[k] = kernel
    while kernels:
        for k, sums in visit({k: kernel.sums for k, kernel in kernels.items()}).items():
            assert sums
            # Adding up blocks leaves a plain tuple.
            if kernel := windows[k].conclude(kernels.pop(k), _Sums(*sums)):
                kernels[k] = kernel


def _near_rows(near: Subset) -> list[Near]:
    return [Near(np.abs(near.residuals), near.y.copy(), near.frequencies)]


class _Window:
    """One fit's window, which is measured again and again until it has an `outcome`."""

    def __init__(
        self,
        data: FittedRows,
        k: int,
        rule: str,
        root: Floats,
        probes: Callable[[int], Floats],
        on_ties: OnTies,
    ) -> None:
        """For orthonormal columns z, a row of the usual weight has the leverage ‖root @ z‖²."""
        self._data, self._k, self._root, self._probes = data, k, root, probes
        quantile, self._zero = data.quantiles[k], data.zero_residual[k]
        self._tail = min(quantile, 1 - quantile)
        width = bandwidth(quantile, data.effective_rows, rule)
        self._count, self._share, self._widest = window_size(self._tail, width, data.df)
        crowding = ROWS_EACH * data.rank / (self._share * data.rows.n)  # It is the usual stretch.
        is_exact = data.rank <= PROBES + PROBES_A_WINDOW * PROBE_MARGIN * crowding
        self._probe_count, self._margin = (data.rank, 1.0) if is_exact else (PROBES, PROBE_MARGIN)
        if data.rank > PROBES and WIDE_MARGIN * crowding < ROOM:
            self._probe_count, self._margin = FEW_PROBES, WIDE_MARGIN
        least_room = LEAST_ROOM if is_exact else 1.0
        self._room = min(max(ROOM / (self._margin * crowding), least_room), MOST_ROOM)
        self.residuals = data.residuals(data.sample, [k])[0]
        self._noisiest = 1.0  # The windows allow for directions this much noisier than usual.
        # A band's probes allow for this curvature, relative to the usual one, and that noise.
        self._probed, self._noisiest_probed = np.eye(len(root)), 1.0
        self._kernel: _Kernel | None = None  # This waits for a band that has room for it.
        self._passes_ties, self._stops = on_ties == "pass", on_ties == "stop"
        self._band_factor = 1.0
        self._is_lumpy = self._is_discrete = False
        self.outcome: Density | Refusal | None = self._refusal_from_sample()

    def _refusal_from_sample(self) -> Refusal | None:
        data = self._data
        if is_too_thin(data.rows.observations, self._tail, data.rank):
            beyond = data.rows.observations * self._tail
            return Refusal(
                f"The tail is too thin for standard errors: {beyond:.2g} rows are expected beyond "
                "the quantile."
            )
        tied = count_of(np.abs(self.residuals) <= self._zero, data.sample.frequencies)
        size = data.sample.observations
        if tied - data.rank > self._share * size + FEWEST and not self._passes_ties:
            return _ties(tied / size)
        if self._stops and size < (n := data.rows.observations):
            least = int((tied - SURE * math.sqrt(tied)) * n / size)
            if is_mass(least, data.rank, self._count, count_noise(n, self._tail)):
                return _LUMPY
        return None

    def query(self) -> BandQuery:
        """Ask for a band that should hold the window with some to spare."""
        data, sizes = self._data, np.abs(self.residuals)
        expected = (self._count + data.rank) / data.rows.observations * len(sizes)
        if self._passes_ties:
            expected += np.count_nonzero(sizes <= self._zero)
        place = min(int(expected + 3 * math.sqrt(expected)) + 5, len(sizes) - 1)
        reach = self._band_factor * max(np.partition(sizes, place)[place], self._zero)
        quadratic = self._margin * self._room * reach * ROWS_EACH / self._share
        cap = reach * self._widest * self._noisiest_probed * self._room
        widths = Bandwidth(reach, 0.0, quadratic, cap, 0.0)
        count = (place + 1) / len(sizes) * data.rows.n + RARE_ROWS * data.rank
        band = Band(data.coefs[self._k], self._probes(self._probe_count), widths, 0.0)
        return BandQuery(band, data.quantiles[self._k], int(2 * self._band_factor**2 * count))

    def widen_band(self) -> None:
        self._band_factor *= 2
        if self._band_factor > 1e3:
            self.outcome = _TOO_FEW

    def kernel(self, near: Near, reach: float) -> _Kernel | None:
        """Set the width from all the rows with residuals up to `reach`, if they allow it."""
        if self._kernel:
            return self._kernel
        data, n = self._data, self._data.rows.observations
        tied, place = count_of(near.sizes <= self._zero, near.frequencies), self._count + data.rank
        noise = count_noise(n, self._tail)
        if in_mass := is_mass(tied, data.rank, self._count, noise):
            if not self._passes_ties or tied == n:
                self.outcome = _NO_NOISE if self._passes_ties else _ties(tied / n)
                return None
            place = min(self._count + tied, n - 1)
        is_held = place < size_of(len(near.sizes), near.frequencies)
        width = float(ranked(near.sizes, place, near.frequencies)) if is_held else np.inf
        if width > reach:
            self.widen_band()
            return None
        inside = np.flatnonzero(near.sizes <= width + self._zero)
        window = Near(near.sizes[inside], near.y[inside], at(near.frequencies, inside))
        self._is_discrete = in_mass or repeats_often(window)
        self._is_lumpy = in_mass or (self._is_discrete and is_lumpy(window, tied, data.rank, noise))
        if self._is_lumpy and self._stops:
            self.outcome = _LUMPY
            return None
        return _Kernel(
            data,
            width,
            self._zero,
            interpolated_share=interpolated_share(tied, data.rank),
            share=self._share,
            widest=self._widest,
            root=self._root @ data.transform,
            noisy_root=None,
            margin=self._margin,
            has_leverages=self._margin == 1,
        )

    def conclude(self, kernel: _Kernel, sums: _Sums) -> _Kernel | None:
        """Accept a kernel's sums, unless they show that some rows need wider windows.

        Return a kernel for those windows, if the same rows will do for it.
        """
        if not sums.rows_inside:
            self.outcome = _TOO_FEW
        elif (relative := self._noisy_curvature(sums)) is not None:
            return self._widened(kernel, relative)
        else:
            window = None
            if sums.window:
                window = WindowRows(*map(np.concatenate, zip(*sums.window, strict=True)))
            typical = typical_size(self.residuals)
            few = sums.rows_inside < SPARSE_WINDOW * self._data.rank
            self.outcome = Density(
                sums.hessian,
                sums.total,
                typical,
                sums.interpolated,
                few,
                window,
                self._is_lumpy,
                self._is_discrete,
            )
        return None

    def _noisy_curvature(self, sums: _Sums) -> Floats | None:
        """Return the curvature relative to the usual one, if some direction has far too little."""
        data, root = self._data, self._root
        usual = sums.total * data.rows.total_weight / data.rows.observations
        relative = root @ sums.hessian @ root.T * (data.effective_rows / usual)
        least = np.eye(len(root)) * least_curvature(self._noisiest)
        if self._noisiest >= NOISIEST or len(inverse_root(relative - least)) == len(root):
            return None
        return relative

    def _widened(self, kernel: _Kernel, relative: Floats) -> _Kernel | None:
        """Stretch each direction by its noise. Return None if that needs another band."""
        data, identity = self._data, np.eye(len(relative))
        self._noisiest *= NOISIER
        stretch = inverse_root(relative + identity / self._noisiest)
        kernel = kernel._replace(noisy_root=stretch @ kernel.root)
        if len(data.sample) == data.rows.n:
            return kernel
        excess = np.linalg.eigvalsh(stretch @ self._probed @ stretch.T)[-1]
        if excess <= self._room:
            return kernel._replace(margin=self._margin * excess)
        # The next band allows for all the noise that later rounds could.
        self._noisiest_probed = max(self._noisiest, NOISIEST)
        self._probed = relative + identity / self._noisiest_probed
        self._probes = partial(_probes, data, inverse_root(self._probed) @ self._root)
        self._kernel = kernel._replace(margin=self._margin, has_leverages=False)
        return None


class _Sums(NamedTuple):
    """A kernel's sums over some rows. Each field adds up over blocks, and goes into `Density`."""

    hessian: Floats
    total: float
    interpolated: Floats | float
    rows_inside: int
    window: list[WindowRows]


class _Kernel(NamedTuple):
    """The density that each row gets from a window of a known width."""

    data: FittedRows
    width: float
    zero_residual: float
    interpolated_share: float  # Of the rows on the fit, the fit itself put this share there.
    share: float  # The usual window holds this share of the rows.
    widest: float
    root: Floats  # A row's leverage is ‖root @ x‖².
    noisy_root: Floats | None  # This gives a leverage that allows for noise too, if any is known.
    margin: float  # The last of those is at most this many times a band's squared uncertainty.
    has_leverages: bool  # Whether that square is the first leverage itself.

    def sums(self, near: Subset, residuals: Floats | None = None) -> _Sums:
        """Sum the rows of a band, or any rows whose `residuals` are given."""
        data, sizes = self.data, np.abs(near.residuals if residuals is None else residuals)
        widths = np.full(len(near), self.width)
        if residuals is None:  # Most rows are plainly too usual, or too far, for a wider window.
            squares = near.uncertainties**2
            most = squares * (self.width * self.margin * ROWS_EACH / self.share)
            rare = np.flatnonzero(most > np.maximum(sizes, self.width))
            widths[rare] *= self._stretches(near, rare, squares if self.has_leverages else None)
        else:
            widths *= self._stretches(near, slice(None), None)
        zero, n = self.zero_residual, data.rows.observations
        densities = density_at(sizes, widths, zero, self.interpolated_share, n, data.df)
        interpolated: Floats | float = 0.0
        if len(tied := np.flatnonzero(sizes <= zero)):
            weights = self.interpolated_share * near.squared_weights[tied]
            interpolated = data.gram_of(near.X[tied], weights)
        if not len(inside := np.flatnonzero(densities)):
            return _Sums(np.zeros(()), 0.0, interpolated, 0, [])
        densities = densities[inside]
        window = [WindowRows(near.positions[inside], densities)] if data.clusters else []
        hessian = data.gram_of(near.X[inside], near.weights[inside] * densities)
        counts = at(near.frequencies, inside)
        total, count = sum_of(densities, counts), size_of(len(inside), counts)
        return _Sums(hessian, total, interpolated, count, window)

    def _stretches(self, near: Subset, rows: Indices | slice, leverages: Floats | None) -> Floats:
        """Return the factor that widens each row's window. All the `leverages` may be known."""

        def squares(root: Floats) -> Floats:
            return squared_lengths(near.X[rows], root, self.data.rows.n_jobs)

        plain = squares(self.root) if leverages is None else leverages[rows]
        noisy = plain if self.noisy_root is None else squares(self.noisy_root)
        return stretch_of(plain, noisy, self.share, self.widest)


def _ties(share: float) -> Refusal:
    return Refusal(
        f"A mass of ties, {share:.0%} of the rows, lies on the fit, so density-based errors do not "
        "apply. The default, se='robust', allows for ties.",
        is_lumpy=True,
    )


def bandwidth[Rows: (float, Floats)](quantile: float, n: Rows, rule: str) -> Rows:
    """Apply Hall and Sheather's (1988) rule for 95%, or Bofinger's (1975), on the scale of τ."""
    z = NORMAL.inv_cdf(quantile)
    shape = NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    if rule == "bofinger":
        return (4.5 * shape**2 / n) ** (1 / 5)
    return (NORMAL.inv_cdf(0.975) ** 2 * 1.5 * shape / n) ** (1 / 3)
