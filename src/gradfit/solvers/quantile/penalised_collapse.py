"""A penalised quantile on many rows, by the same descent and collapse as without a penalty."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Rows, Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import inverse_root
from gradfit.solvers.quantile.any_matrix import by_any_matrix
from gradfit.solvers.quantile.collapse import Answer, solve_band
from gradfit.solvers.quantile.descent import Goal, Guess, descend, error_probes
from gradfit.solvers.quantile.exact import (
    BAND,
    PASSES,
    WIDEN,
    basis_for,
    most_held,
    usual_band,
    widest_band,
)
from gradfit.solvers.quantile.interior_point import typical_size
from gradfit.solvers.quantile.lockstep import run_alone
from gradfit.solvers.quantile.pilot import CAP, JITTER, SAMPLE


class _Band(NamedTuple):
    """What `solve_band` needs of a problem. The penalty is on the summed loss."""

    quantile: float
    sizes: Floats
    penalty: Penalty
    origin: Floats
    jitter: float
    n_jobs: int | None

    def solve(self, near: Subset, pull: Floats, guess: Guess) -> tuple[Floats, Floats, bool]:
        y = near.residuals - self.jitter * near.noise
        return by_any_matrix(
            near, y, self.quantile, self.sizes, self.penalty, self.origin, pull, self.n_jobs
        )

    def finish(self, near: Subset, pull: Floats, guess: Guess) -> tuple[Floats, Floats, bool]:
        return self.solve(near, pull, guess)


class Collapsing:
    """Fits on the same rows, each from where the last one ended. The first may have a `start`."""

    def __init__(
        self, rows: Rows, quantile: float, sizes: Floats, seed: int, start: Floats | None
    ) -> None:
        self._start = start
        self._rows, self._quantile, self._sizes, self._seed = rows, quantile, sizes, seed
        self._basis = basis_for(rows, seed)
        self._count = usual_band(rows, rows.width)
        self._guess: Guess | None = None

    def attempts(self, penalty: Penalty) -> Iterator[Answer | Floats]:
        """For a penalty on the summed loss: from each wider band, the answer or else a plane."""
        rows, count = self._rows, self._count
        while count < widest_band(rows):
            guess = self._guess or self._pilot(penalty, count)
            jitter, limit, self._guess = JITTER * guess.cap, most_held(rows, count), None
            goal = Goal(self._quantile, count, limit, PASSES // 2, jitter, penalty=penalty)
            if found := run_alone(rows, descend(rows, guess, goal, self._basis)):
                band, near, pull, guess = found
                own = _Band(self._quantile, self._sizes, penalty, band.coef, jitter, rows.n_jobs)
                answer = run_alone(rows, solve_band(own, band, near, pull, guess, limit // 2))
                if answer and answer.bounded:
                    self._guess, self._count = guess._replace(coef=answer.coef), count
                    yield answer
                    return
            yield guess.coef
            count *= WIDEN

    def _pilot(self, penalty: Penalty, count: float) -> Guess:
        """The start or a sample's optimum, and the curvature if all rows had the same noise."""
        rows, zero = self._rows, np.zeros(self._rows.width)
        sample = rows.glimpse(int(SAMPLE / BAND * count), self._seed)
        share = sample.weights.sum() / rows.total_weight
        coef, fitted, self._start = self._start, 0, None
        if coef is None:
            own = penalty.times(share)
            coef = by_any_matrix(
                sample, sample.y, self._quantile, self._sizes, own, zero, zero, rows.n_jobs
            ).step
            fitted = int(np.count_nonzero(coef))
        sizes = np.sort(np.abs(sample.y - sample.X @ coef))
        typical = typical_size(sizes) or 1.0
        inside = max(int(len(sample) * min(0.1, self._quantile, 1 - self._quantile)), 10)
        width = max(sizes[min(fitted + inside, len(sizes) - 1)], 1e-3 * typical)
        density = inside / (2 * width * len(sample))
        assert self._basis.gram is not None
        curvature = self._basis.gram[:-1, :-1] * (density * rows.total_weight)
        probes = error_probes(inverse_root(curvature), density * rows.total_weight)
        return Guess(
            coef,
            curvature,
            density * rows.total_weight / sample.weights.mean(),
            probes,
            CAP * typical,
        )
