"""Every column that a fit will read, and in what way."""

from typing import NamedTuple

from gradfit.design.choices import Choices, names_of
from gradfit.design.conditions import condition_of, is_code
from gradfit.design.extras import cluster_name
from gradfit.design.planning import Planned
from gradfit.tables.block import Block
from gradfit.tables.source import Wanted


class Needs(NamedTuple):
    wanted: Wanted
    clusters: frozenset[str]  # These columns only mark the clusters.
    twofold: frozenset[str]  # These are levels or clusters, and values too.
    codes: frozenset[str]  # These are labels that `where` compares with text, and not values.


def needs_of(header: Block, planned: Planned, choices: Choices) -> Needs:
    categorical, where = names_of(choices.categorical, header), choices.where
    uses = [(header.resolve(name), as_levels) for name, as_levels in planned.uses.items()]
    named = [name for name in (choices.weights, choices.holdout_by) if isinstance(name, str)]
    numbers = [*map(header.resolve, named), *(name for name, as_levels in uses if not as_levels)]
    asked = [] if where is None else list(condition_of(where).columns)
    values = [*numbers, *map(header.resolve, asked)]
    codes = {header.resolve(name) for name in asked if is_code(header, where, name)} - {*numbers}
    levels = [*(name for name, _ in uses), *categorical, *choices.by]
    cluster = [cluster_name(choices.cluster, header)] if isinstance(choices.cluster, str) else []
    twofold = frozenset(values) & {*cluster, *(name for name, as_levels in uses if as_levels)}
    wanted = Wanted(
        names=list(dict.fromkeys([*levels, *values, *cluster])) or header.names[:1],
        levels=frozenset(levels).difference(values),
        as_written=twofold.union(cluster, choices.by, codes),
    )
    clusters = frozenset(cluster).difference(values, (name for name, _ in uses))
    return Needs(wanted, clusters, twofold, frozenset(codes))
