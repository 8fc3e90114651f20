"""Fit any number of quantiles with no penalty, so that they share passes and starts.

The outer levels and the middle one are fitted first, and each later round fills the gaps between.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from gradfit.rows import DualResult, Rows, require_memory
from gradfit.runtime.compiled.threads import serial_blas, serial_blas_for
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.quantile.bands import usual_band
from gradfit.solvers.quantile.certificate import Candidate, Certificate, balancing_shift, certify
from gradfit.solvers.quantile.ladder import HELD_EACH, Ladder
from gradfit.solvers.quantile.lockstep import Lockstep, Task, run_alone
from gradfit.solvers.quantile.neighbours import Neighbours

# Up to this many fits run at once. More save little more reading.
MOST_AT_ONCE = 16
# Their bands may hold this share of the rows, or this many values.
HELD_SHARE, HELD_VALUES = 0.2, 1_000_000
# A gap with more levels than this is cut in three before it is filled.
FILLED_AT_ONCE = 4


def fit_grid(
    rows: Rows,
    basis: Basis,
    quantiles: Sequence[float],
    tol: float,
    seed: int,
    zero_loss: float = 0.0,
) -> list[Certificate]:
    """Certify each quantile. If y is a fit's residuals, `zero_loss` is that of the first target."""
    require_memory(rows, min(rows.n, HELD_EACH * basis.rank))
    ladder = Ladder(rows, tol, seed, basis)

    def judge(quantile: float, candidate: Candidate, result: DualResult) -> Certificate:
        shift = balancing_shift(basis, result.imbalance, quantile, tol)
        found = certify(candidate, result, quantile, rows.total_weight, shift)
        return found._replace(zero_loss=zero_loss or found.zero_loss)

    def climb(quantile: float, neighbours: Neighbours | None = None) -> Task[Certificate]:
        return ladder.climb(quantile, partial(judge, quantile), neighbours=neighbours)

    # Sparse fits have no passes to share, and each holds all the rows.
    if len(quantiles) == 1 or rows.traits.dense_is_costly:
        with serial_blas_for(rows.n, rows.width):
            return [run_alone(rows, climb(quantile)) for quantile in quantiles]

    most = fits_at_once(rows, usual_band(rows, basis.rank))
    ladder.bands_at_once = min(most, len(quantiles))
    fits, started = Lockstep[float, Certificate](rows), list[float]()
    with serial_blas():
        for group in rounds(quantiles, most):
            while fits.running + len(group) > most or fits.queries.keys() - ladder.landmarks:
                fits.step()
            landmarks = [ladder.landmarks[level] for level in started if level in ladder.landmarks]
            neighbours = Neighbours(rows.n, basis.rank, landmarks, dict(ladder.coefs))
            fits.start({level: climb(level, neighbours) for level in group})
            started += group
        found = fits.finish()
    return [found[quantile] for quantile in quantiles]


def fits_at_once(rows: Rows, band_rows: float) -> int:
    held = min(
        max(HELD_SHARE * rows.n, HELD_VALUES / (rows.width + 1)), rows.traits.max_rows_held / 1.5
    )
    return int(min(max(held / band_rows, 2), MOST_AT_ONCE))


def rounds(quantiles: Sequence[float], most: int) -> Iterator[list[float]]:
    """Yield the quantiles in groups that start together."""
    order = sorted(quantiles)
    done: list[int] = []
    chosen = sorted({0, len(order) // 2, len(order) - 1})
    while chosen:
        for group in np.array_split(chosen, -(-len(chosen) // most)):
            yield [order[place] for place in group]
        done, chosen = sorted(done + chosen), []
        for low, high in pairwise(done):
            third = round((high - low) / 3)
            few = high - low <= FILLED_AT_ONCE + 1
            chosen += range(low + 1, high) if few else (low + third, high - third)
