"""Bootstrap draws of a quantile from the rows near it (Chernozhukov, Fernández-Val and Melly 2022).

A draw moves the plane so little that only a band of rows can change sides. The others enter
through their pull, and one pass then shows for many draws at once that none of them has crossed.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from gradfit.inference.clusters import score_sums
from gradfit.inference.density import Density
from gradfit.inference.frame import Frame, inverse_of
from gradfit.inference.kernels.sums import multipliers
from gradfit.inference.quantiles import bread_of
from gradfit.rows import Band, Claim, Cut, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import serial_blas
from gradfit.solvers.linalg.basis import find_basis, inverse_root
from gradfit.solvers.quantile.collapse import Answer, Collapsed, solve_band
from gradfit.solvers.quantile.descent import Guess, error_probes
from gradfit.solvers.quantile.exact import ILL_CONDITIONED
from gradfit.solvers.quantile.grid import fits_at_once
from gradfit.solvers.quantile.lockstep import Lockstep, Task
from gradfit.solvers.quantile.pilot import CAP, JITTER

# The band reaches this many times a draw's usual move to each side. Less brings back more rows.
REACH = 4.5
# Draws whose multipliers are held at once, and whose pulls are summed in one pass.
CHUNK, DRAWS_IN_A_PASS = 16, 1024


# Equally likely values with a variance of 1: exponential ones, and Mammen's two around zero.
_MIDDLES = (np.arange(256) + 0.5) / 256
EXPONENTIAL = -np.log1p(-_MIDDLES)
EXPONENTIAL[-1] += 0.44  # Makes up for the spread within the last stretch.
EXPONENTIAL /= EXPONENTIAL.mean()
_HIGH = (5 + math.sqrt(5)) / 10 < _MIDDLES
MAMMEN = (_HIGH - _HIGH.mean()) / _HIGH.std()


class NearBootstrap:
    """Draws for fit `k`, whose sandwich has this `root`. A draw that fails here gives None."""

    def __init__(self, frame: Frame, k: int, density: Density, root: Floats) -> None:
        self._frame, self._k, self._density = frame, k, density
        rows, basis, plane, lines = frame.rows, frame.basis, frame.planes[k], frame.lines
        # They turn a plane of `self._rows` into the frame's, and orthonormal columns into its own.
        if basis.gram is None or basis.condition > ILL_CONDITIONED:
            rows, plane, self._to_rows = rows.combined(lines, plane), np.zeros(frame.rank), lines
            basis, lines, back = find_basis(rows), np.eye(frame.rank), np.eye(frame.rank)
        else:
            self._to_rows, back = np.eye(rows.width), basis.inverse
        mean = density.rows * rows.total_weight / rows.n
        curvature = density.curvature + 1e-3 * mean * np.eye(frame.rank)
        self._rows, self._inverse = rows, lines.T @ inverse_of(curvature) @ lines
        probes = error_probes(inverse_root(curvature), mean) @ lines
        self._guess = Guess(
            plane, back @ curvature @ back.T, density.rows, probes, CAP * density.typical
        )
        self._problem = Collapsed(
            basis, frame.fits[k].criterion.quantile, JITTER * density.typical, rows.n_jobs
        )
        self._root = root

    def reweighted(self, keys: Indices) -> Iterator[Floats | None]:
        band, near = self._band()
        positions, quantile = near.positions, self._problem.quantile

        def far_pulls(keys: Indices) -> Floats:
            def work(block: Subset, labels: Indices) -> Floats:
                residuals = block.y - block.X @ band.coef + band.jitter * block.noise
                factors = block.weights * (quantile - (residuals <= 0))
                first, last = positions.searchsorted([labels[0], labels[-1] + 1])
                factors[positions[first:last] - labels[0]] = 0
                scores = block.X * factors[:, None]
                parts = np.split(keys, range(CHUNK, len(keys), CHUNK))
                return np.vstack(
                    [multipliers(labels, part, EXPONENTIAL) @ scores for part in parts]
                )

            return np.asarray(self._rows.total(work))

        def draw(key: int, pull: Floats) -> Task[Answer | None]:
            def reweigh(rows: Subset) -> None:
                rows.weights[:] *= multipliers(rows.positions, np.array([key]), EXPONENTIAL)[0]

            reweigh(own := Subset(near.table.copy()))
            return self._solve(band, own, pull, reweigh)

        parts = np.split(keys, range(DRAWS_IN_A_PASS, len(keys), DRAWS_IN_A_PASS))
        tasks = (task for part in parts for task in map(draw, part, far_pulls(part), strict=True))
        return self._run(tasks, len(near))

    def wild_gradient(self, keys: Indices) -> Iterator[Floats | None]:
        """Hagemann (2017): each cluster's score, times a random number, is added to the pull."""
        frame, (band, near) = self._frame, self._band()
        sums = (
            score_sums(frame, {self._k: bread_of(frame, self._k, self._density)})[:, 0]
            @ self._to_rows.T
        )
        labels, quantile = np.arange(len(sums)), self._problem.quantile
        claim = Claim(band, quantile, 0, band.coef, near.positions, np.zeros(len(near)), 0.0)
        far = self._rows.check([claim])[0].imbalance
        pulls = (far + multipliers(labels, key[None], MAMMEN)[0] @ sums for key in keys)
        tasks = (self._solve(band, Subset(near.table.copy()), pull, None) for pull in pulls)
        return self._run(tasks, len(near))

    def _band(self) -> tuple[Band, Subset]:
        frame, rows, guess = self._frame, self._rows, self._guess
        raw = frame.sample.X[:: len(frame.sample) // 500 + 1] + frame.rows.centres
        move = float(np.median(np.linalg.norm(raw @ self._root, axis=1)))
        count = max(2 * REACH * move * guess.density, 20.0 * frame.rank)
        band = Band(guess.coef, guess.probes, guess.reach(count, frame.rank), self._problem.jitter)
        (split,) = rows.split([Cut(band, self._problem.quantile, int(2 * count))])
        if len(split.near) < split.count:
            (split,) = rows.split([Cut(band, self._problem.quantile, split.count)])
        return band, split.near

    def _solve(
        self, band: Band, near: Subset, pull: Floats, reweigh: Callable[[Subset], None] | None
    ) -> Task[Answer | None]:
        own = (near.weights * (self._problem.quantile - (near.residuals <= 0))) @ near.X
        guess = self._guess._replace(coef=band.coef + self._inverse @ (pull + own))
        return solve_band(self._problem, band, near, pull, guess, len(near), reweigh)

    def _run(self, tasks: Iterator[Task[Answer | None]], size: int) -> Iterator[Floats | None]:
        most = fits_at_once(self._rows, size)
        while True:
            team = Lockstep(self._rows)
            with serial_blas(), np.errstate(all="ignore"):
                team.start(dict(enumerate(islice(tasks, most))))
                while team.waiting:
                    team.step()
            if not team.results:
                return
            for _, answer in sorted(team.results.items()):
                if answer is None or not answer.bounded:
                    yield None
                    continue
                yield self._frame.shifted((answer.coef - self._guess.coef)[None] @ self._to_rows)[0]
