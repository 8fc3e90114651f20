"""One epoch of stochastic descent: over tiles of any rows, or lazily over sparse entries.

Each kernel is run a stretch at a time, so that Ctrl-C is heard.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty
from gradfit.rows.kernels import epoch as kernel
from gradfit.rows.kernels.source import CODED, Source
from gradfit.runtime.arrays import Floats, Indices, aligned_zeros
from gradfit.runtime.threads import map_tasks
lazy from gradfit.rows.kernels import lazy_epoch

# Python looks at its signals after about this many multiplications.
STRETCH = 200_000_000
# A column-major array above this many values is shuffled in runs of a cache line, since single
# rows would cost a line for each value.
FITS_IN_CACHE, RUN = 2_000_000, 8
# The shuffle has this many rounds. Few rows have short keys, which need more rounds to mix.
ROUNDS, ROUNDS_FOR_FEW, FEW = 4, 12, 1000
# A scaled proximal map ignores a gradient that is this small beside its terms, as rounding error.
ROUNDING = 1e-15
# On sparse rows, Python looks at its signals after about this many entries.
LAZY_STRETCH = 10_000_000
# A shared decay is kept as one factor if that falls by no more than e to this power in an epoch.
MAX_SHARED_DECAY = 100.0
# Each point of a trail has read at least this many times as many rows as the one before.
WIDENING = 1.25

# This has the number of rows read so far, and the coefficients, at some moments of an epoch.
type Trail = Sequence[tuple[int, Floats]]


@dataclass(frozen=True)
class EpochSettings:
    """How an epoch steps, where g is minus the mean gradient of a batch.

    An update sets velocity = momentum × velocity + preconditioner @ g, and then moves the
    coefficients by rate × velocity.
    """

    batch_size: int
    rate: float
    preconditioner: Floats  # This is a symmetric matrix, or a diagonal.
    random: np.random.Generator
    momentum: float = 0.0
    velocity: Floats | None = None
    # This is g over all the rows at the epoch's coefficients. As in SVRG, it replaces each
    # batch's own g there.
    anchor: Floats | None = None
    scale_last_batch: bool = False  # A short last batch then takes a step as much shorter.
    averaged_share: float = 0.0  # The result is averaged over this last share of the epoch.
    chains: int = 1  # This many descents share out the rows, run side by side, and are averaged.
    recorded_updates: int = 0
    traced: bool = False  # The result then has a trail. The updates are the same either way.
    # The penalty's proximal map follows each update. The preconditioner must be a diagonal.
    penalty: Penalty | None = None
    # With a penalty and an anchor, this positive definite matrix replaces the preconditioner. An
    # update d then minimises penalty − g·d + d'·metric·d / (2 × rate).
    metric: Floats | None = None
    mean_weight: float | None = None  # One block among several is given the mean weight of all.
    initial_change: Floats | None = None  # It comes from earlier blocks, or from momentum.

    def start(self, coef: Floats) -> Floats:
        """Return a new array of the coefficients before the first update."""
        return coef.copy() if self.initial_change is None else coef + self.initial_change


class EpochResult(NamedTuple):
    """What an epoch did, as changes from the coefficients that it was given."""

    change: Floats
    velocity: Floats
    updates: Floats
    trail: Trail = ()

    def recorded(self, to_coef: Callable[[Floats], Floats]) -> tuple[Floats, Trail]:
        """Return the updates and the trail, with their changes turned into coefficients."""
        return to_coef(self.updates), [(seen, to_coef(change)) for seen, change in self.trail]

    @classmethod
    def mean(cls, results: Sequence[EpochResult]) -> Self:
        """Return the average of descents that ran side by side, with the first one's records."""
        changes, velocities, updates, trails = zip(*results, strict=True)
        trail = [(seen * len(results), change) for seen, change in trails[0]]
        return cls(np.mean(changes, axis=0), np.mean(velocities, axis=0), updates[0], trail)


def _stretches(count: int, longest: int, widening: bool) -> Iterator[tuple[int, int]]:
    """Split `count` steps into ranges. If they are `widening`, the first is a single step."""
    start = 0
    while start < count:
        length = max(math.ceil(start * (WIDENING - 1)), 1) if widening else longest
        yield start, (start := min(start + min(length, longest), count))


def _shuffle_keys(n: int, run: int, random: np.random.Generator) -> Indices:
    """Return the keys for a random order of `n` rows, in runs of `run`."""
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

    by_columns = source.row_step in (source.itemsize, CODED)
    run = RUN if by_columns and n * source.p > FITS_IN_CACHE else 1
    runs = -(-n // run)
    keys = _shuffle_keys(n, run, settings.random)
    tiles = -(-runs // kernel.LENGTH) * run
    update_cost = len(preconditioner) if settings.metric is None else 4 * width
    row_cost = (source.p + 8) * (8 + len(source.transform) + update_cost // settings.batch_size)
    stretch = max(STRETCH // (row_cost * kernel.LENGTH), 1)
    plan = kernel.EpochPlan(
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
        size, wanted = settings.batch_size, 0 if k else settings.recorded_updates
        # The kernel can pause only between tiles, so it records the first tile's updates.
        traced = settings.traced and not k
        early = traced * (kernel.LENGTH // size)
        updates, trail = np.zeros((min(max(wanted, early), -(-n // size)), width)), []
        problem = source, form, loss.packed, preconditioner, prox
        first, last = tiles * k // chains, tiles * (k + 1) // chains
        for start, stop in _stretches(last - first, stretch, traced):
            tile_range = first + start, first + stop
            kernel.run_tiles(*problem, plan, keys, *tile_range, state, counters, updates)
            if traced and (done := int(counters[kernel.UPDATES])) > early:
                trail.append((done * size, state[kernel.CHANGE, :width].copy()))
        updates = updates[: counters[kernel.UPDATES]]
        trail[:0] = [(done * size, change) for done, change in enumerate(updates[:early], 1)]
        averaged = counters[kernel.AVERAGED]
        change = state[kernel.SUM] / averaged if averaged else state[kernel.CHANGE]
        velocity = state[kernel.VELOCITY, :width]
        return EpochResult(change[:width], velocity, updates[:wanted], trail)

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


def has_lazy_updates(settings: EpochSettings, shift: Floats) -> bool:
    """Tell whether the updates in which a coefficient's column is zero have a closed form."""
    if settings.momentum or settings.averaged_share or settings.recorded_updates:
        return False
    if settings.chains > 1 or settings.metric is not None or settings.preconditioner.ndim > 1:
        return False
    if not (shifted := shift * settings.preconditioner != 0).any():
        return True
    if settings.anchor is not None or (penalty := settings.penalty) is None:
        return settings.anchor is None
    decays = (penalty.squared * settings.preconditioner)[shifted]
    return not penalty.kinked[shifted].any() and np.ptp(decays) <= 1e-12 * decays[0]


def run_lazy_epoch(
    X: sparse.csr_array,
    shift: Floats,
    y: Floats,
    weights: Floats,
    anchor_slopes: Floats,
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
) -> EpochResult:
    """Make the updates of a tiled epoch on X less `shift`, which is 0 for an intercept.

    The weights have been divided by their mean. The anchor's slopes are zero if there is none.
    """
    (n, p), size = X.shape, settings.batch_size
    order, whole = kernel.shuffled(n, _shuffle_keys(n, 1, settings.random)), n - n % size
    at_once, trail = max(LAZY_STRETCH * n // ((X.nnz + n) * size), 1), []
    now, ones, matrix = settings.start(coef), len(coef) - p, (X.indptr, X.indices, X.data)
    for part, count in (order[:whole], size), (order[whole:], n - whole):
        if not len(part):
            continue
        rate = settings.rate * count / size if settings.scale_last_batch else settings.rate
        steps = settings.preconditioner * rate
        table, rule = _lazy_state(now, steps, shift, settings, ones, len(part) // count)
        rows, moves = (y, weights / count, anchor_slopes), steps * shift
        scalars = np.array([0, 0, shift @ now, 1])
        traced = settings.traced and count == size
        for start, stop in _stretches(len(part) // count, at_once, traced):
            some = part[start * count : stop * count]
            lazy_epoch.run_rows(matrix, some, rows, loss.packed, count, rule, table, scalars)
            if traced:
                trail.append((stop * size, _caught_up(table.copy(), scalars, moves) - coef))
        now = _caught_up(table, scalars, moves)
    return EpochResult(now - coef, np.zeros(len(coef)), np.empty((0, len(coef))), trail)


def _caught_up(table: Floats, scalars: Floats, moves: Floats) -> Floats:
    """Make the updates that were put off, in `table` too, and return the coefficients."""
    lazy_epoch.catch_up(table, scalars[lazy_epoch.CLOCK])
    p, values = len(table) - 1, table[:, lazy_epoch.COEF]
    return (
        np.append(values[p : len(moves)], values[:p] * scalars[lazy_epoch.SCALE])
        - moves * scalars[lazy_epoch.OWED]
    )


def _lazy_state(
    coef: Floats, steps: Floats, shift: Floats, settings: EpochSettings, ones: int, updates: int
) -> tuple[Floats, tuple[float, float, float, bool]]:
    """Return the kernel's table, with a row for each slope and then the intercept, and its rule."""
    zero, moves = np.zeros(len(coef)), steps * shift
    penalty = settings.penalty or Penalty(zero, zero, zero > 0)
    threshold, decay, shrink = steps * penalty.absolute, steps * penalty.squared, 1.0
    left, most = 1 / (1 + decay[np.abs(moves).argmax()]), float(decay.max())
    if settings.anchor is None and 0 < most * updates <= MAX_SHARED_DECAY:
        is_idle = (steps == 0) & (coef == 0)
        if ((decay >= (1 - 1e-14) * most) | is_idle)[ones:].all():
            decay, shrink = zero, 1 / (1 + most)
    drift = zero if settings.anchor is None else steps * settings.anchor
    fields = [coef, zero, steps, drift - threshold]
    if settings.anchor is not None or decay.any() or moves.any() or penalty.positive.any():
        down = np.where(penalty.positive, np.finfo(float).max, drift + threshold)
        fields += [down, decay, np.log1p(decay), shift]
    table = aligned_zeros(len(coef) - ones + 1, len(fields))
    for column, values in zip(table.T, fields, strict=True):
        if values is not zero:
            column[:-1], column[-1] = values[ones:], ones * values[0]
    waits = bool(drift.any() or decay.any() or penalty.kinked.any())
    return table, (float(moves @ shift), float(left), shrink, waits)
