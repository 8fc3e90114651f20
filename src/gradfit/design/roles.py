"""Give each row its role, and then keep those that are usable.

The held-out and calibration rows are shares of the eligible rows, which meet the condition of
`where`. A row's lot follows from its position among those, or its time, and not from the blocks.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter, sub
from typing import cast

import numpy as np

from gradfit.design.account import CALIBRATION, TEST, TRAIN, Counts
from gradfit.design.choices import Choices
from gradfit.design.conditions import meeting
from gradfit.design.cutoffs import reaching, written
from gradfit.design.extras import EXTRAS, cluster_column, read_arrays, read_extras, read_frequencies
from gradfit.design.matrix import Selection, time_columns, training_columns
from gradfit.design.planning import Planned
from gradfit.design.terms.sources import Columns
from gradfit.errors import DataError
from gradfit.options.sections import Cutoff
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.blocks.series import Series, block_of
from gradfit.runtime.frequencies import at
from gradfit.tables.block import Block
from gradfit.tables.block_store import Blocks, as_series, computed_once
from gradfit.tables.column import Column
from gradfit.text import counted, shown

USUAL_SHARE = 0.2
# One stream of random numbers chooses among this many rows, and each such run gets its share.
RUN = 65_536


@dataclass(frozen=True)
class Holdout:
    eligible: int
    seed: int
    held: int = 0
    calibrating: int = 0
    cutoff: Cutoff | None = None
    # In an order of time, the held-out rows start here without a cut-off, and calibration here.
    edge: float = 0.0
    calibration_edge: float = 0.0

    @classmethod
    def of(cls, eligible: int, choices: Choices) -> Holdout:
        """Set aside seeded shares of the rows."""
        _refuse_no_rows(eligible)
        held = _count("holdout", cast(float, choices.holdout), eligible) if choices.holdout else 0
        share = choices.calibrate
        calibrating = _count("calibrate", share, eligible - held) if share else 0
        return cls(eligible, choices.seed, held, calibrating)

    @classmethod
    def of_latest(cls, by: str, blocks: Blocks[Assigned], choices: Choices) -> Holdout:
        """Hold out the rows that come last in a column, and calibrate on those just before them."""
        ordered = computed_once(blocks, partial(_ordering, by, cutoff := choices.cutoff))
        order = as_series(ordered.through(itemgetter(0)))
        eligible, held = map(sum, zip(*ordered.map(_sizes), strict=True))
        _refuse_no_rows(eligible)
        edge = 0.0
        if cutoff is None:
            size, share = order.size, cast(float, choices.holdout or USUAL_SHARE)
            edge, held = _edge(order, size - _count("holdout", share, size))
            if not held:
                raise DataError(f"{shown(by)} is the same in every row, so none is the latest.")
        elif held in (0, eligible):
            raise DataError(
                f"{'Every' if held else 'No'} row's {shown(by)} is at or after {written(cutoff)}, "
                f"so holdout leaves none to {'fit' if held else 'score'}."
            )
        holdout = cls(eligible, choices.seed, held, 0, cutoff, edge)
        if not choices.calibrate:
            return holdout
        count = _count("calibrate", choices.calibrate, eligible - held)
        edge, later = _edge(order, eligible - held - count)
        calibrating = later - held if cutoff is None else later
        if calibrating <= 0:
            raise DataError(
                f"{shown(by)} is the same in every row that is not held out, so none is the latest "
                "to calibrate on."
            )
        return replace(holdout, calibrating=calibrating, calibration_edge=edge)

    @property
    def training(self) -> int:
        return self.eligible - self.held - self.calibrating

    def at_random(self, start: int, count: int) -> Flags:
        """Flag those that are held out among `count` eligible rows, from the row `start` on."""

        def choose(run: int, length: int, wanted: int) -> Flags:
            return np.random.default_rng([self.seed, 0, run]).permutation(length) < wanted

        return _in_runs(choose, start, count, self.eligible, self.held)

    def for_calibration(self, start: int, count: int) -> Flags:
        """Flag those that calibrate, counting only eligible rows that are not held out."""

        def choose(run: int, length: int, wanted: int) -> Flags:
            chosen = np.zeros(length, bool)
            chosen[np.random.default_rng([self.seed, 1, run]).choice(length, wanted, False)] = True
            return chosen

        return _in_runs(choose, start, count, self.eligible - self.held, self.calibrating)


def _refuse_no_rows(eligible: int) -> None:
    if not eligible:
        raise DataError("No row is left to fit: none meets the condition of where.")


def _edge(order: Series, rank: int) -> tuple[float, int]:
    """Return the value from which the rows of this rank and later are set aside, and their number.

    Rows of one date stay together, or the test would share a day with the training.
    """
    least, edge = order.ranked(np.array([0, rank]))
    edge = float(edge if edge > least else np.nextafter(edge, np.inf))
    return edge, int(sum(order.each(lambda values: np.count_nonzero(values >= edge))))


def _times(by: str, assigned: Assigned) -> Column:
    """Return the values that say which of the block's training rows are latest."""
    block, rows = assigned.block, assigned.roles[TRAIN]
    column = block.column(by).as_numbers()
    if column.kind == "text":
        raise DataError(f"holdout_by needs dates or numbers, and {shown(by)} holds text.")
    absent = ~np.isfinite(column.values)
    if (absent := absent if rows is None else absent & rows).any():
        place = block.place(int(absent.argmax()))
        raise DataError(f"{shown(by)} is missing {place}, so holdout_by cannot place that row.")
    return column if rows is None else column[rows]


def _ordering(by: str, cutoff: Cutoff | None, assigned: Assigned) -> tuple[Floats, int]:
    """Return the times of the eligible rows before any cut-off, and the number of the others."""
    times = _times(by, assigned)
    earlier = block_of(times.values, assigned.training_frequencies)
    if cutoff is not None:
        earlier = earlier[..., ~reaching(cutoff, by, times)]
    return earlier, len(times.values) - earlier.shape[-1]


def _sizes(ordering: tuple[Floats, int]) -> tuple[int, int]:
    earlier, held = ordering
    return earlier.shape[-1] + held, held


def _in_runs(
    choose: Callable[[int, int, int], Flags], start: int, count: int, n: int, wanted: int
) -> Flags:
    runs = [np.zeros(0, bool)]
    for run in range(start // RUN, -(-(start + count) // RUN) if count else 0):
        first, last = run * RUN, min(run * RUN + RUN, n)
        runs.append(choose(run, last - first, wanted * last // n - wanted * first // n))
    return np.concatenate(runs)[start % RUN :][:count]


def _count(option: str, share: float, n: int) -> int:
    if (count := max(round(share * n), 1)) >= n:
        raise DataError(f"{option}={share:g} leaves none of the {counted(n, 'row')} to fit.")
    return count


@dataclass
class Assigned:
    """A block whose rows have their roles. In place of flags, None stands for all the rows."""

    block: Block
    start: int  # This many rows of the table come before it.
    arrays: Columns  # This is its share of any target, weights and clusters that are arrays.
    inside: Flags | None  # These rows meet the condition of `where`.
    roles: dict[str, Flags | None]
    complete: Collection[str] = ()  # These columns are known to lack no value.
    frequencies: Floats | None = None  # A row has no role unless its frequency is above zero.

    def count(self, role: str) -> int:
        rows = self.roles[role]
        return self.block.n if rows is None else int(np.count_nonzero(rows))

    @property
    def training_frequencies(self) -> Floats | None:
        rows = self.roles[TRAIN]
        return self.frequencies if rows is None else at(self.frequencies, rows)

    def moving(self, chosen: Flags, role: str) -> Assigned:
        """Move some training rows to another role. `chosen` has a flag for each training row."""
        training, moved = self.roles[TRAIN], chosen
        if training is not None:
            moved = np.zeros(self.block.n, bool)
            moved[training] = chosen
        return replace(self, roles=self.roles | {TRAIN: _both(training, ~moved), role: moved})


@dataclass
class Usable:
    """A plan's columns in one block, and the rows in each role that have values and weight."""

    assigned: Assigned
    selection: Selection
    rows: dict[str, Indices | None]  # None stands for all the rows.
    counts: Counts
    share: float = 1.0  # A slice has only this share of the block's rows.
    # The training rows are kept here once they have been taken.
    _training: Selection | None = field(default=None, init=False)

    def in_role(self, role: str) -> Selection:
        if (rows := self.rows[role]) is None:
            return self.selection
        if role != TRAIN:
            return self.selection.at(rows)
        self._training = self._training or self.selection.at(rows)
        return self._training

    def with_columns(self, columns: Columns) -> Usable:
        """Replace some columns. The others need not give up their training rows again."""
        whole = replace(self.selection, columns=self.selection.columns | columns)
        usable = replace(self, selection=whole)
        if training := self._training:
            changed = Selection(whole.n, whole.place, columns, {}).at(self.rows[TRAIN]).columns
            usable._training = replace(training, columns=training.columns | changed)
        return usable

    def slice(self, k: int, count: int) -> Usable:
        """Take the `k`th of `count` equal stretches of the rows in each role."""
        if count == 1:
            return self
        sliced: dict[str, Indices | None] = {}
        for role, rows in self.rows.items():
            n = self.selection.n if rows is None else len(rows)
            start, stop = n * k // count, n * (k + 1) // count
            sliced[role] = np.arange(start, stop) if rows is None else rows[start:stop]
        assigned = replace(self.assigned, start=self.assigned.start + k)
        return replace(self, assigned=assigned, rows=sliced, share=self.share / count)


def assign_roles(
    header: Block, blocks: Blocks[Block], sizes: list[int], choices: Choices
) -> tuple[Blocks[Assigned], Holdout]:
    starts, where, by = [0, *accumulate(sizes)], choices.where, choices.holdout_by
    arrays = read_arrays(choices, header, starts[-1])
    shares = [arrays]
    if len(sizes) > 1:
        shares = [{k: array[a:b] for k, array in arrays.items()} for a, b in pairwise(starts)]
    filtered = blocks.through(
        partial(_filtered, where, choices.weighing_columns.get("frequencies")), starts, shares
    )
    if by:
        holdout = Holdout.of_latest(by, filtered, choices)
        return filtered.through(partial(_set_latest_aside, by, holdout)), holdout
    if not (choices.holdout or choices.calibrate):
        return filtered, Holdout.of(starts[-1], choices)
    if where is not None:
        sizes = list(filtered.map(lambda assigned: assigned.count(TRAIN)))
    eligible = [0, *accumulate(sizes)]
    holdout, held = Holdout.of(eligible[-1], choices), [0] * len(sizes)
    # A block's rows for calibration depend on how many rows the earlier blocks hold out.
    if holdout.calibrating and holdout.held:
        held[:-1] = (int(holdout.at_random(a, b - a).sum()) for a, b in pairwise(eligible[:-1]))
    not_held = [0, *accumulate(map(sub, sizes, held, strict=True))]
    return filtered.through(partial(_set_aside, holdout), eligible, not_held), holdout


def _filtered(
    where: str | None, counts: str | None, block: Block, start: int, arrays: Columns
) -> Assigned:
    """`counts` names any column of frequencies."""
    training = inside = meeting(block, where)
    frequencies = read_frequencies(counts, arrays, block)
    if frequencies is not None and not (is_there := frequencies > 0).all():
        training = _both(inside, is_there)
    return Assigned(block, start, arrays, inside, {TRAIN: training}, frequencies=frequencies)


def _set_aside(holdout: Holdout, assigned: Assigned, eligible: int, not_held: int) -> Assigned:
    """The earlier blocks have so many rows that are `eligible`, and so many of those `not_held`."""
    if holdout.held:
        assigned = assigned.moving(holdout.at_random(eligible, assigned.count(TRAIN)), TEST)
    if not holdout.calibrating:
        return assigned
    return assigned.moving(holdout.for_calibration(not_held, assigned.count(TRAIN)), CALIBRATION)


def _set_latest_aside(by: str, holdout: Holdout, assigned: Assigned) -> Assigned:
    times, cutoff = _times(by, assigned), holdout.cutoff
    held = times.values >= holdout.edge if cutoff is None else reaching(cutoff, by, times)
    assigned = assigned.moving(held, TEST)
    if not holdout.calibrating:
        return assigned
    return assigned.moving(times.values[~held] >= holdout.calibration_edge, CALIBRATION)


def keep_usable(blocks: Blocks[Assigned], planned: Planned, choices: Choices) -> Blocks[Usable]:
    # Arrays do not travel with the work, since each block has its share of them already.
    named = {key: name for key, name in choices.weighing.items() if isinstance(name, str | int)}
    time = choices.time or choices.holdout_by
    return blocks.through(partial(_usable, planned, named, choices.cluster_columns, time))


def _usable(
    planned: Planned,
    named: Mapping[str, str | int],
    marks: list[str],
    time: str | None,
    assigned: Assigned,
) -> Usable:
    """A row must have its target, its weight and the columns that mark its clusters."""
    block, inside = assigned.block, assigned.inside
    columns = training_columns(block, planned.plan, planned.uses)
    extras = assigned.arrays | read_extras(named, block)
    clusters = {name: cluster_column(name, block) for name in planned.clusters}
    clusters |= {f"({key})": extras.pop(key) for key in list(extras) if key not in EXTRAS}
    selection = Selection(
        block.n, block.place, columns, extras, clusters, time_columns(block, time)
    )
    optional = [name for name in planned.filled if not (marks and block.resolve(name) in marks)]
    counts, usable = Counts(), inside
    if inside is not None:
        counts.outside = block.n - int(np.count_nonzero(inside))
    if (frequencies := selection.frequencies) is not None:
        is_zero = frequencies == 0
        counts.absent = int(np.count_nonzero(is_zero if inside is None else is_zero & inside))
        usable = _both(inside, ~is_zero)
    incomplete, missing = selection.missing(usable, {*assigned.complete, *optional})
    if missing:
        counts.missing.update(missing)
        counts.incomplete, usable = int(np.count_nonzero(incomplete)), _both(usable, ~incomplete)
    if (weights := extras.get("weights")) and not weights.values.all():
        is_zero = weights.values == 0
        counts.weightless = int(np.count_nonzero(is_zero if usable is None else is_zero & usable))
        usable = _both(usable, ~is_zero)
    unknown = [name for name in optional if name not in assigned.complete]
    if searched := {name: columns[name] for name in unknown if columns[name].gaps}:
        counts.filled.update(Selection(block.n, block.place, searched, {}).missing(usable)[1])
    rows: dict[str, Indices | None] = {}
    for role, flags in assigned.roles.items():
        flags = _both(flags, usable)
        rows[role] = kept = None if flags is None else np.flatnonzero(flags)
        counts.used[role] = block.n if kept is None else len(kept)
    if frequencies is not None:
        counts.repeats = int(frequencies[rows[TRAIN]].sum()) - counts.used[TRAIN]
    return Usable(assigned, selection, rows, counts)


def _both(some: Flags | None, others: Flags | None) -> Flags | None:
    return some if others is None else others if some is None else some & others
