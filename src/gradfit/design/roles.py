"""Give each row its role, by its place in the table, and then keep those that are usable."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gradfit.design.account import CALIBRATION, TEST, TRAIN, Counts
from gradfit.design.choices import Choices
from gradfit.design.conditions import meeting
from gradfit.design.extras import read_arrays, read_extras
from gradfit.design.holdout import Holdout, ordering
from gradfit.design.planning import Planned
from gradfit.design.selection import Selection, training_columns
from gradfit.design.terms.sources import Columns
from gradfit.runtime.arrays import Flags, Indices
from gradfit.tables.block import Block
from gradfit.tables.blocks import Blocks, TypedBlocks, as_series, computed_once


class _Filtered(NamedTuple):
    block: Block
    inside: Flags | None  # These rows meet the condition of `where`, if there is one.

    @property
    def eligible(self) -> int:
        return self.block.n if self.inside is None else int(np.count_nonzero(self.inside))


class _Position(NamedTuple):
    """Counts of the rows that come before a block, and its share of any arrays."""

    rows: int
    eligible: int
    not_held_out: int
    arrays: Columns


@dataclass(frozen=True)
class Assigned:
    """A block whose rows have their roles. Here and below, None stands for all the rows."""

    block: Block
    start: int  # This many rows of the table come before it.
    arrays: Columns
    inside: Flags | None
    roles: dict[str, Flags | None]
    complete: Container[str] = ()  # These columns are known to lack no value.


@dataclass(frozen=True)
class Usable:
    """A plan's columns in one block, and the rows in each role that have values and weight."""

    assigned: Assigned
    selection: Selection
    rows: dict[str, Indices | None]
    counts: Counts
    share: float = 1.0  # A slice has only this share of the block's rows.

    def in_role(self, role: str) -> Selection:
        return self.selection.at(self.rows[role])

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
    header: Block, typed: TypedBlocks, choices: Choices
) -> tuple[Blocks[Assigned], Holdout]:
    arrays, starts = read_arrays(choices, header, sum(typed.sizes)), [0, *accumulate(typed.sizes)]
    where, by = choices.where, choices.holdout_by
    filtered = typed.blocks.through(lambda block: _Filtered(block, meeting(block, where)))
    sizes, order = typed.sizes, None
    if by:
        order = as_series(computed_once(filtered, lambda it: ordering(it.block, by, it.inside)))
    if where is not None and order:
        sizes = order.each(len)
    elif where is not None and (choices.holdout or choices.calibrate):
        sizes = list(filtered.map(lambda it: it.eligible))
    eligible = [0, *accumulate(sizes)]
    holdout, held = Holdout.of(eligible[-1], choices, order), [0] * len(sizes)
    # A block's rows for calibration depend on how many rows the earlier blocks hold out.
    if holdout.calibrating and order:
        held = order.each(lambda values: int(np.count_nonzero(values >= holdout.edge)))
    elif holdout.calibrating and holdout.held:
        held = [
            int(holdout.at_random(*rows).sum()) for rows in zip(eligible, sizes[:-1], strict=False)
        ]
    positions = []
    for k, held_before in enumerate([0, *accumulate(held)][: len(sizes)]):
        shares = {option: array[starts[k] : starts[k + 1]] for option, array in arrays.items()}
        positions.append(_Position(starts[k], eligible[k], eligible[k] - held_before, shares))
    return filtered.through(partial(_assigned, holdout), positions), holdout


def _assigned(holdout: Holdout, filtered: _Filtered, position: _Position) -> Assigned:
    block, inside = filtered
    aside: dict[str, Flags] = {}
    training = inside
    if holdout.held:
        held = (
            ordering(block, holdout.by, inside) >= holdout.edge
            if holdout.by
            else holdout.at_random(position.eligible, filtered.eligible)
        )
        aside[TEST], training = _spread(held, training), _spread(~held, training)
    if holdout.calibrating:
        count = block.n if training is None else int(np.count_nonzero(training))
        chosen = holdout.for_calibration(position.not_held_out, count)
        aside[CALIBRATION], training = _spread(chosen, training), _spread(~chosen, training)
    return Assigned(block, position.rows, position.arrays, inside, {TRAIN: training, **aside})


def _spread(chosen: Flags, among: Flags | None) -> Flags:
    """Turn a flag for each row that is `among` some into a flag for every row."""
    if among is None:
        return chosen
    rows = np.zeros(len(among), bool)
    rows[among] = chosen
    return rows


def keep_usable(blocks: Blocks[Assigned], planned: Planned, choices: Choices) -> Blocks[Usable]:
    # Arrays do not travel with the work, since each block has its share of them already.
    given = {"weights": choices.weights, "cluster": choices.cluster}
    named = {option: name for option, name in given.items() if isinstance(name, str | int)}
    return blocks.through(partial(_usable, planned, named))


def _usable(planned: Planned, named: Mapping[str, str | int], assigned: Assigned) -> Usable:
    block, inside = assigned.block, assigned.inside
    columns = training_columns(block, planned.plan, planned.uses)
    extras = assigned.arrays | read_extras(named, block)
    selection = Selection(block.n, block.place, columns, extras)
    incomplete, missing = selection.missing(inside, assigned.complete)
    counts = Counts(missing=Counter(missing))
    usable = inside
    if inside is not None:
        counts.outside = block.n - int(np.count_nonzero(inside))
    if missing:
        counts.incomplete, usable = int(np.count_nonzero(incomplete)), _both(usable, ~incomplete)
    if (weights := extras.get("weights")) and not weights.values.all():
        is_zero = weights.values == 0
        counts.weightless = int(np.count_nonzero(is_zero if usable is None else is_zero & usable))
        usable = _both(usable, ~is_zero)
    rows: dict[str, Indices | None] = {}
    for role, flags in assigned.roles.items():
        flags = _both(flags, usable)
        rows[role] = kept = None if flags is None else np.flatnonzero(flags)
        counts.used[role] = block.n if kept is None else len(kept)
    return Usable(assigned, selection, rows, counts)


def _both(some: Flags | None, others: Flags | None) -> Flags | None:
    return some if others is None else others if some is None else some & others
