"""Bootstrap draws of a quantile from the rows near it (Chernozhukov, Fernández-Val and Melly 2022).

A draw moves the fit so little that only a band of rows can change sides. The others enter through
their summed score, and one pass then shows for many draws at once that none of them has crossed.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from gradfit.inference.covariance.clustered import score_sums
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.multipliers import EXPONENTIAL, MAMMEN, drawn_weights
from gradfit.inference.covariance.powell import Density
from gradfit.inference.covariance.quantile import quantile_bread
from gradfit.inference.covariance.sandwich import inverse_of
from gradfit.inference.kernels.sums import multipliers
from gradfit.rows import Band, BandQuery, DualCheck, Subset, sum_over_blocks
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import serial_blas
from gradfit.solvers.linalg.basis import ILL_CONDITIONED, find_basis
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.collapse import solve_collapsed
from gradfit.solvers.quantile.grid import fits_at_once
from gradfit.solvers.quantile.guess import JITTER, Guess, error_probes
from gradfit.solvers.quantile.lockstep import Lockstep, Task
from gradfit.solvers.quantile.problem import QuantileProblem
from gradfit.solvers.quantile.smoothing import Collapsed

# The band reaches this many times a draw's usual move to each side. Less brings back more rows.
REACH = 4.5
# This many draws have their multipliers held at once, and this many are summed in one pass.
CHUNK, DRAWS_IN_A_PASS = 16, 1024


class BandBootstrap:
    """Draws for fit `k`, whose sandwich has this `root`. A draw that fails here gives None."""

    def __init__(self, data: FittedRows, k: int, density: Density, root: Floats) -> None:
        self._data, self._k, self._density, self._root = data, k, density, root
        rows, basis, coef, transform = data.rows, data.basis, data.coefs[k], data.transform
        # The draws are solved on the columns `self._columns @ x`, which `transform` makes
        # orthonormal and `inverse` restores.
        if basis.gram is None or basis.condition > ILL_CONDITIONED:
            rows, self._columns = rows.transformed(transform, coef), transform
            basis, coef = find_basis(rows), np.zeros(data.rank)
            transform = inverse = np.eye(data.rank)
        else:
            self._columns, inverse = np.eye(rows.width), basis.inverse
        usual = density.total * rows.total_weight / rows.n
        hessian = density.hessian + 1e-3 * usual * np.eye(data.rank)
        self._rows, self._inverse_hessian = rows, transform.T @ inverse_of(hessian) @ transform
        probes = error_probes(inverse_root(hessian), usual) @ transform
        size = density.typical_residual
        self._guess = Guess(
            coef, inverse @ hessian @ inverse.T, density.total, probes, size, JITTER * size
        )
        self._problem = QuantileProblem(rows, basis, data.quantiles[k])

    def reweighted(self, keys: Indices) -> Iterator[Floats | None]:
        """Give each row an exponential weight."""
        band, near = self._band()
        positions, quantile = near.positions, self._problem.quantile

        def far_scores(keys: Indices) -> Floats:
            def work(block: Subset) -> Floats:
                labels, residuals = block.units, block.y - block.X @ band.coef
                residuals += band.jitter * block.noise
                factors = block.weights * (quantile - (residuals <= 0))
                first, last = positions.searchsorted([labels[0], labels[-1] + 1])
                factors[positions[first:last] - labels[0]] = 0
                scores = block.X * factors[:, None]
                return np.vstack(
                    [
                        multipliers(labels, part, EXPONENTIAL) @ scores
                        for part in _split(keys, CHUNK)
                    ]
                )

            return np.asarray(sum_over_blocks(self._rows, work))

        def draw(key: int, far_score: Floats) -> Task[Candidate | None]:
            def reweigh(rows: Subset) -> None:
                rows.weights[:] = drawn_weights(key, rows.weights, rows.positions)

            reweigh(drawn := Subset(near.table.copy()))
            return self._solve(band, drawn, far_score, reweigh)

        parts = _split(keys, DRAWS_IN_A_PASS)
        tasks = (task for part in parts for task in map(draw, part, far_scores(part), strict=True))
        yield from self._run(tasks, len(near))

    def wild_gradient(self, keys: Indices) -> Iterator[Floats | None]:
        """Add each cluster's score, times a random number, to the gradient (Hagemann 2017)."""
        (band, near), quantile = self._band(), self._problem.quantile
        bread = quantile_bread(self._data, self._k, self._density)
        sums = score_sums(self._data, {self._k: bread})[:, 0] @ self._columns.T
        check = DualCheck(band, quantile, 0, band.coef, near.positions, np.zeros(len(near)), 0.0)
        far_score, labels = self._rows.check_duals([check])[0].imbalance, np.arange(len(sums))
        scores = (far_score + multipliers(labels, key[None], MAMMEN)[0] @ sums for key in keys)
        tasks = (self._solve(band, Subset(near.table.copy()), score, None) for score in scores)
        yield from self._run(tasks, len(near))

    def _band(self) -> tuple[Band, Subset]:
        data, guess, quantile = self._data, self._guess, self._problem.quantile
        raw = data.sample.X[:: len(data.sample) // 500 + 1] + data.rows.centres
        move = float(np.median(np.linalg.norm(raw @ self._root, axis=1)))
        count = max(2 * REACH * move * guess.density, 20.0 * data.rank)
        band = guess.band(count, data.rank)
        (found,) = self._rows.query_bands([BandQuery(band, quantile, int(2 * count))])
        if len(found.near) < found.count:
            (found,) = self._rows.query_bands([BandQuery(band, quantile, found.count)])
        return band, found.near

    def _solve(
        self, band: Band, near: Subset, far_score: Floats, reweigh: Callable[[Subset], None] | None
    ) -> Task[Candidate | None]:
        """Solve one draw, starting from a Newton step."""
        near_score = (near.weights * (self._problem.quantile - (near.residuals <= 0))) @ near.X
        step = self._inverse_hessian @ (far_score + near_score)
        guess = self._guess._replace(coef=band.coef + step)
        return solve_collapsed(
            self._problem, Collapsed(band, near, far_score), guess, len(near), reweigh
        )

    def _run(self, tasks: Iterator[Task[Candidate | None]], size: int) -> Iterator[Floats | None]:
        """Solve draws in batches that share their passes, and yield each one's change."""
        at_once = fits_at_once(self._rows, size)
        while batch := dict(enumerate(islice(tasks, at_once))):
            draws = Lockstep[int, Candidate | None](self._rows)
            with serial_blas():
                draws.start(batch)
                found = draws.finish()
            for draw in map(found.get, batch):
                step = None if draw is None else (draw.coef - self._guess.coef) @ self._columns
                yield None if step is None else self._data.uncentred(step[None])[0]


def _split(keys: Indices, size: int) -> list[Indices]:
    return np.split(keys, range(size, len(keys), size))
