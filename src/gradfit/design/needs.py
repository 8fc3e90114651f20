"""What a fit will read, worked out from the names of the columns alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gradfit.design.clusters import cluster_name, cluster_values
from gradfit.design.conditions import compared_with_text, condition_of
from gradfit.design.matrix import as_numbers, checked_weights
from gradfit.design.planning import ATTACHED, Choices, column_uses, names_of
from gradfit.design.terms.formula import Plan
from gradfit.runtime.arrays import Floats
from gradfit.tables.table import Table, in_row


class Needs(NamedTuple):
    names: list[str]
    levels: frozenset[str]  # Those that are read only as categories.
    as_written: frozenset[str]  # Those whose cells must be kept, whatever they seem to be.
    clusters: frozenset[str]  # Those that only mark the clusters.
    twofold: frozenset[str]  # Those that are levels or clusters, and values too.
    codes: frozenset[str]  # Those that were named as labels, and that `where` compares with text.


def needs_of(header: Table, plan: Plan, choices: Choices) -> Needs:
    categorical = names_of(choices.categorical, header)
    uses = column_uses(header, plan, set(categorical))
    others = [name for name in (choices.weights, choices.holdout_by) if isinstance(name, str)]
    others += [name for name, on in uses.items() if not on]
    asked = [] if choices.where is None else list(condition_of(choices.where).columns)
    values = [header.resolve(name) for name in [*others, *asked]]
    codes = set(map(header.resolve, compared_with_text(choices.where)))
    codes -= set(map(header.resolve, others))
    levels = [*map(header.resolve, uses), *categorical, *choices.by]
    cluster = [cluster_name(choices.cluster, header)] if isinstance(choices.cluster, str) else []
    names = list(dict.fromkeys([*levels, *values, *cluster])) or header.names[:1]
    labels = {*cluster, *(header.resolve(name) for name, on in uses.items() if on)}
    twofold = frozenset(labels.intersection(values))
    return Needs(
        names,
        levels=frozenset(levels) - set(values),
        as_written=twofold.union(cluster, choices.by, codes.intersection(categorical)),
        clusters=frozenset(cluster) - {*values, *map(header.resolve, uses)},
        twofold=twofold,
        codes=frozenset(codes & {*labels, *categorical, *choices.by}),
    )


def arrays_in(header: Table, n: int, choices: Choices) -> dict[str, Floats]:
    """The choices that are arrays with a value for each row, checked."""
    table = header
    if header.n != n:
        table = Table(
            [replace(header.parts[0], n=n, place=partial(in_row, None, 0))], header.reading
        )
    readers: dict[str, Callable[[Any], Floats]] = {
        "target": lambda given: as_numbers(given, table, "target"),
        "weights": lambda given: checked_weights(given, table),
        "cluster": lambda given: cluster_values(given, table).values,
    }
    return {
        name: read(given)
        for name, read in readers.items()
        if not isinstance(given := getattr(choices, name), str | int | None)
        and given is not ATTACHED
    }
