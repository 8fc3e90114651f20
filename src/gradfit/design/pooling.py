"""Make one design for many groups, where each would learn the same terms from its own rows.

Such groups keep the same columns, and have the same levels and first dates. Whatever else a group
learns, such as the shares of its levels, changes no row of its design. A group that is in doubt
joins no pool.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.design.account import TRAIN
from gradfit.design.choices import Choices, names_of
from gradfit.design.codes import numbers_named_as_categories
from gradfit.design.conditions import meeting
from gradfit.design.filling import mean_fill
from gradfit.design.grouping import Batch, rows_by_code
from gradfit.design.matrix import Design
from gradfit.design.planning import Planned, plan_for
from gradfit.design.prepare import prepare
from gradfit.design.prepared import Findings
from gradfit.design.profiles import Profile, profiles_by_group
from gradfit.design.roles import Usable
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Categories, Columns
from gradfit.design.terms.term import Category, Date, Flag, Number
from gradfit.errors import DataError, GradfitError
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.column import Column

# A pool has at least this many groups. Fewer are as quick one by one.
LEAST_GROUPS = 4
# A pool has about this many rows at most, which bounds its memory and the wait for Ctrl-C.
POOL_ROWS = 50_000
# The groups' levels are compared up to this width. Beyond it, few groups would have the same ones.
MAX_WIDTH = 200

# A column that the user did not name has one of these fates in a group. The numbers from the last
# one on stand for the different reasons to leave it out.
KEPT, IN_DOUBT, LEFT_OUT = range(3)


class PooledDesign(NamedTuple):
    batch: Batch  # This has its own copy of the groups' rows, and may have those of others.
    groups: list[int]
    recipe: Recipe
    design: Design  # It has only X, y, the weights and the columns.
    edges: Indices  # A group's training rows run from one of these to the next.
    # Each group has a row. Where two are equal, so are the accounts, but for the rows fitted.
    traits: Indices
    outside: list[int]  # Each group has this many rows that do not meet the condition of `where`.


def with_own_averages(
    recipe: Recipe, columns: Columns, weights: Floats | None, rows: slice
) -> Recipe:
    """Give a pool's recipe the shares and the fills that one group's rows would teach it."""
    if not (recipe.averaged or recipe.fills):
        return recipe
    found, weights = Findings(), None if weights is None else weights[rows]
    labels = {name: columns[name][rows] for source in recipe.averaged for name in source.columns}
    found.weigh(recipe.level_weights(labels, weights))
    with np.errstate(all="ignore"):
        fills = recipe.fills and {
            name: mean_fill(columns[name].kind, columns[name].values[rows], weights)
            for name in recipe.fills
        }
    return replace(recipe, shares=found.shares(recipe), fills=fills)


def pooled_designs(
    batch: Batch, groups: list[int], choices: Choices, planned: Planned
) -> Iterator[PooledDesign]:
    """Yield pools of some of these groups. The rows must be neither clustered nor counted."""
    if len(groups) < LEAST_GROUPS or choices.curves or choices.scale:
        return
    if choices.holdout or choices.holdout_by or choices.calibrate:
        return
    plan = planned.plan
    if plan.smoothings or plan.effects or plan.instruments:
        return
    if any(source.learns for source in plan.sources):
        return
    ends = np.cumsum([batch.size(group) for group in groups])
    for _, places in rows_by_code((ends - 1) * (-(-ends[-1] // POOL_ROWS)) // ends[-1]):
        yield from _with_same_columns(batch, np.array(groups)[places], planned, choices)


def _with_same_columns(
    batch: Batch, groups: Indices, planned: Planned, choices: Choices
) -> Iterator[PooledDesign]:
    if not (names := list(dict.fromkeys([*planned.optional, *planned.filled]))):
        yield from _with_same_levels(batch, groups, choices)
        return
    joined = batch.joined(groups.tolist())
    header, owners = joined.table().header, joined.owners()
    rows = slice(None) if (inside := meeting(header, choices.where)) is None else inside
    fates = [
        _fates(name, header.column(name)[rows], owners[rows], name in planned.optional, choices)
        for name in names
    ]
    for places, own in _alike(np.minimum(reasons := np.column_stack(fates), LEFT_OUT)):
        if IN_DOUBT not in own:
            dropped = [name for name, fate in zip(names, own, strict=True) if fate == LEFT_OUT]
            drop = [*names_of(choices.drop, header), *dropped]
            for pool in _with_same_levels(batch, groups[places], replace(choices, drop=drop)):
                traits = np.hstack([pool.traits, reasons[groups.searchsorted(pool.groups)]])
                yield pool._replace(traits=traits)


def _fates(
    name: str, column: Column, owners: Indices, is_optional: bool, choices: Choices
) -> Indices:
    """Judge a column in each group. One that is kept with gaps would be filled by each in turn."""
    if not is_optional:
        return np.where(np.bincount(owners, column.missing) > 0, IN_DOUBT, KEPT)
    (profiles, examples), reasons = profiles_by_group(name, column, owners), dict[str, int]()

    def fate(profile: Profile) -> int:
        if reason := profile.reason(choices.fills):
            return reasons.setdefault(reason, LEFT_OUT + len(reasons))
        return IN_DOUBT if profile.missing else KEPT

    fates = {k: fate(profile) for k, profile in profiles.items()}
    return np.array([fates[k] for k in examples])


def _with_same_levels(batch: Batch, groups: Indices, choices: Choices) -> Iterator[PooledDesign]:
    if len(groups) < LEAST_GROUPS:
        return
    joined = batch.joined(groups.tolist())
    try:
        planned = plan_for((table := joined.table()).header, choices)
        prepared = prepare(table, choices, planned=planned)
    except DataError:  # A bad value need not slow the groups that are far from it.
        for half in np.array_split(groups, 2):
            yield from _with_same_levels(batch, half, choices)
        return
    except GradfitError:
        return
    design, usable, recipe = prepared.held, prepared.usable, prepared.recipe
    if not (design and usable and _is_poolable(recipe, design)):
        return
    if not recipe.variables.keys() >= planned.uses.keys():
        return  # The whole has left out a column that each group keeps.
    kept = usable.rows[TRAIN]
    owners = joined.owners() if kept is None else joined.owners()[kept]
    sizes = np.bincount(owners, minlength=len(groups))
    lacks = np.column_stack([sizes == 0, *_lacks(recipe, design, owners, len(groups))])
    if (is_whole := ~lacks.any(axis=1)).sum() >= LEAST_GROUPS:
        edges = np.append(0, sizes[is_whole].cumsum())
        own = _rows_of(design, is_whole[owners])
        traits = _traits(recipe, usable, joined.owners())[is_whole]
        inside = usable.assigned.inside
        strangers = owners[:0] if inside is None else joined.owners()[~inside]
        outside = np.bincount(strangers, minlength=len(groups))[is_whole].tolist()
        yield PooledDesign(joined, groups[is_whole].tolist(), recipe, own, edges, traits, outside)
    if not is_whole.all():
        others = groups[~is_whole]
        for places, (is_empty, *_) in _alike(lacks[~is_whole]):
            if not is_empty and len(places) < len(groups):
                yield from _with_same_levels(batch, others[places], choices)


def _is_poolable(recipe: Recipe, design: Design) -> bool:
    """Tell whether `_lacks` sees all that a group could learn differently."""
    if recipe.effects or recipe.width > MAX_WIDTH:
        return False
    if any(type(factor) not in (Number, Date, Category, Flag) for factor in recipe.factors):
        return False
    for column in design.columns.values():
        # If only rows that are dropped have a word, the groups with none order such levels anew.
        is_unordered = column.kind == "text" and not column.ordered
        if column.offsets is not None or (
            is_unordered and all(map(parse_number, column.present[0]))
        ):
            return False
    return True


def _lacks(recipe: Recipe, design: Design, owners: Indices, count: int) -> Iterator[Flags | Floats]:
    """Yield what each group lacks of the whole: a flag for each level, or the days at the start."""
    for factor in [*recipe.factors, recipe.target]:
        if type(factor) not in (Category, Date):
            continue
        assert factor is not None
        value = factor.source.value(design.columns)
        assert not isinstance(value, list)
        column = value.column if isinstance(value, Categories) else value
        if isinstance(factor, Date):
            firsts = np.full(count, np.inf)
            np.minimum.at(firsts, owners, column.values)
            yield np.floor(firsts) - factor.origin
        else:
            levels, codes = column.present
            is_absent = np.ones((count, len(levels)), bool)
            is_absent[owners, codes] = False
            yield is_absent


def _traits(recipe: Recipe, usable: Usable, owners: Indices) -> Indices:
    """Count each group's rows that are not fitted: all, and those with each fault."""
    count, selection, inside = owners.item(-1) + 1, usable.selection, usable.assigned.inside
    if numbers_named_as_categories(recipe):  # Any note on these depends on each group's values.
        return np.arange(count)[:, None]
    if (kept := usable.rows[TRAIN]) is None:
        return np.zeros((count, 0), np.int64)
    is_lost, is_inside = np.ones(len(owners), bool), True if inside is None else inside
    is_lost[kept] = False
    columns = [*selection.columns.values(), *selection.extras.values()]
    faults = [is_lost, is_lost & is_inside, selection.missing(inside)[0]]
    faults += [column.missing & is_inside for column in columns if column.gaps]
    return np.column_stack([np.bincount(owners[rows], minlength=count) for rows in faults])


def _alike(keys: NDArray[np.generic]) -> Iterator[tuple[Indices, list[float]]]:
    """Yield the places of each set of equal rows, and their values."""
    places: dict[tuple[float, ...], list[int]] = {}
    for k, key in enumerate(keys.tolist()):
        places.setdefault(tuple(key), []).append(k)
    return ((np.array(own), list(key)) for key, own in places.items())


def _rows_of(design: Design, is_kept: Flags) -> Design:
    rows = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    weights = None if design.weights is None else design.weights[rows]
    columns = {name: column[rows] for name, column in design.columns.items()}
    return Design(design.X[rows], design.y[rows], weights, columns, str)
