"""Run the epoch kernel over tiles of rows, a stretch at a time so that Ctrl-C is heard."""

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.epochs.settings import EpochResult, EpochSettings
from gradfit.rows.kernels import epoch as kernel
from gradfit.rows.kernels.source import Source
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_tasks

# Python looks at its signals after about this many multiplications.
STRETCH = 200_000_000
# A column-major array above this many values is shuffled in runs of a cache line, since single
# rows would cost a line for each value.
FITS_IN_CACHE, RUN = 2_000_000, 8
# The shuffle has this many rounds. Few rows have short keys, which need more rounds to mix.
ROUNDS, ROUNDS_FOR_FEW, FEW = 4, 12, 1000
# A scaled proximal map ignores a gradient that is this small beside its terms, as rounding error.
ROUNDING = 1e-15


def aligned_zeros(height: int, length: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    memory = np.zeros(height * length + 8)
    skip = -memory.ctypes.data // 8 % 8
    return memory[skip : skip + height * length].reshape(height, length)


def shuffle_keys(n: int, run: int, random: np.random.Generator) -> Indices:
    """The keys for a random order of `n` rows, in runs of `run`."""
    keys = random.integers(2**62, size=1 + (ROUNDS if n > FEW else ROUNDS_FOR_FEW))
    # The first key is the number of bits in half of a run's index.
    keys[0] = max((((n - 1) // run).bit_length() + 1) // 2, 1)
    return keys


def run_tiled_epoch(
    source: Source,
    mean_weight: float,
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
    n_jobs: int | None,
) -> EpochResult:
    n, width, form, chains = len(source.y), len(coef), np.append(-coef, 1), settings.chains
    padded = -(-width // 32) * 32
    preconditioner = aligned_zeros(1 if settings.preconditioner.ndim == 1 else width, padded)
    preconditioner[:, :width] = settings.preconditioner

    run = RUN if source.row_step == source.itemsize and n * source.p > FITS_IN_CACHE else 1
    runs = -(-n // run)
    keys = shuffle_keys(n, run, settings.random)
    tiles = -(-runs // kernel.LENGTH) * run
    update_cost = len(preconditioner) if settings.metric is None else 4 * width
    row_cost = (source.p + 8) * (8 + len(source.transform) + update_cost // settings.batch_size)
    stretch = max(STRETCH // (row_cost * kernel.LENGTH), 1)
    plan = kernel.Plan(
        run=run,
        batch_size=settings.batch_size,
        average_from=int(n / chains * (1 - settings.averaged_share)),
        anchored=settings.anchor is not None,
        scale_last_batch=settings.scale_last_batch,
        penalised=settings.penalty is not None,
        rate=float(settings.rate),
        momentum=float(settings.momentum),
        mean_weight=float(mean_weight),
    )

    def chain(k: int) -> EpochResult:
        state, prox = _initial_state(coef, settings, padded), _scaled_prox(coef, settings)
        counters = np.zeros(kernel.AVERAGED + 1, np.int64)
        recorded = 0 if k else min(settings.recorded_updates, -(-n // settings.batch_size))
        updates = np.zeros((recorded, width))
        problem = source, form, loss.packed, preconditioner, prox
        first, last = tiles * k // chains, tiles * (k + 1) // chains
        for start in range(first, last, stretch):
            stop = min(start + stretch, last)
            kernel.run_tiles(*problem, plan, keys, start, stop, state, counters, updates)
        averaged = counters[kernel.AVERAGED]
        change = state[kernel.SUM] / averaged if averaged else state[kernel.CHANGE]
        velocity = state[kernel.VELOCITY, :width]
        return EpochResult(change[:width], velocity, updates[: counters[kernel.UPDATES]])

    return chain(0) if chains == 1 else EpochResult.mean(map_tasks(chain, chains, n_jobs))


def _initial_state(coef: Floats, settings: EpochSettings, padded: int) -> Floats:
    state = aligned_zeros(kernel.SUM + 1, padded)
    for row, values in (
        (kernel.CHANGE, settings.initial_change),
        (kernel.VELOCITY, settings.velocity),
        (kernel.ANCHOR, settings.anchor),
    ):
        if values is not None:
            state[row, : len(coef)] = values
    if penalty := settings.penalty:
        rows = coef, penalty.absolute, penalty.squared, ~penalty.positive
        state[kernel.START : kernel.SUM, : len(coef)] = rows
    return state


def _scaled_prox(coef: Floats, settings: EpochSettings) -> kernel.ScaledProx:
    if settings.metric is None or (penalty := settings.penalty) is None:
        empty, square = np.empty(0), np.empty((0, 0))
        return kernel.ScaledProx(square, empty > 0, empty, empty, square, np.empty(0, np.int64))
    curvature, start = np.ascontiguousarray(settings.metric / settings.rate), settings.start(coef)
    roots = np.sqrt(curvature.diagonal())
    floors = ROUNDING * (roots * (roots @ np.abs(start)) + penalty.absolute)
    upper, order = np.empty_like(curvature), np.empty(len(coef), np.int64)
    return kernel.ScaledProx(curvature, penalty.positive.copy(), floors, start, upper, order)
