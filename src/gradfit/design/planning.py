"""From the user's choices to the columns and terms to fit, going by the columns' names alone."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gradfit.design.choices import Choices, is_formula, names_of
from gradfit.design.conditions import condition_of, is_code
from gradfit.design.terms.formula import Plan, Product, parse_formula, parse_target
from gradfit.design.terms.sources import ColumnSource, Source
from gradfit.errors import OptionError
from gradfit.tables.block import Block
from gradfit.tables.block_store import Wanted
from gradfit.tables.layout.header import UNNAMED
from gradfit.text import listed

# This is why a column of `by` is left out.
GROUPS = "it marks the groups"

_ROW_LABEL = re.compile(
    r"|row ?_?names?|unnamed: ?0(\.\d+)?|__index_level_\d+__|\.\.\.1|"
    + re.escape(UNNAMED.format(1)),
    re.I,
)


class Planned(NamedTuple):
    plan: Plan
    left_out: dict[str, str]  # Each column that is left out has its reason.
    optional: list[str]  # The user did not name these, so their values may yet rule them out.
    uses: dict[str, bool]  # Each column of the plan, as it spells it, is read as levels or not.
    clusters: list[str]  # These columns are read as clusters, which an effect may make needless.
    filled: list[str]  # A row may lack these columns of the plan, unless it needs them otherwise.


def plan_for(header: Block, choices: Choices, unfit: Mapping[str, str] = frozendict()) -> Planned:
    """`unfit` has the reason for each optional column whose values have ruled it out."""
    left_out, optional, unfit = dict[str, str](), list[str](), {**choices.left_out, **unfit}
    categorical = set(names_of(choices.categorical, header))
    dropped = set(names_of(choices.drop, header))
    clusters = choices.cluster_columns

    def usable_columns(target: Source | None, others: Sequence[Source] = ()) -> list[str]:
        taken = {header.resolve(name) for name in (target.columns if target else ())}
        after_bar = _columns_of(header, others)
        if choices.features is not None:
            chosen = names_of(choices.features, header)
            if both := taken & set(chosen):
                raise OptionError(f"{listed(both)} is the target, so it cannot be a feature too.")
            return [name for name in chosen if name not in dropped | after_bar]
        taken |= after_bar
        taken.update(map(header.resolve, choices.weighing_columns.values()))
        for name in header.names:
            if name in dropped:
                left_out[name] = "it was dropped"
            elif name in choices.by:
                left_out[name] = GROUPS
            elif name in clusters and name not in categorical and name not in after_bar:
                left_out[name] = "it marks the clusters"
            elif name in taken or name in categorical:
                continue
            elif _ROW_LABEL.fullmatch(name) or name in header.row_labels:
                left_out[name] = "it labels the rows"
            elif name in unfit:
                left_out[name] = unfit[name]
            else:
                optional.append(name)
        return [name for name in header.names if name not in taken and name not in left_out]

    text = choices.target
    if is_formula(text, header):
        plan = parse_formula(text, header.names, header.find, usable_columns, choices.intercept)
        _refuse_other_features(header, plan, choices, dropped)
        if plan.instruments and choices.fills:
            raise OptionError(
                "A formula with instruments needs complete rows, since a filled value owes nothing "
                "to the instruments. Use missing='drop'."
            )
    else:
        target = _bare_target(str(text), header) if isinstance(text, str | int) else None
        if (sources := choices.terms) is None:
            sources = tuple(map(ColumnSource, usable_columns(target)))
        left_out |= choices.left_out
        terms: list[Product] = [(source,) for source in sources]
        plan = Plan(target, terms, choices.intercept, is_formula=choices.terms is not None)
    if choices.frequencies is not None and (choices.curves or plan.smoothings):
        raise OptionError(
            "Curves cannot take frequencies, since their stiffness and their knots are learnt from "
            "samples of separate rows. Use fixed splines such as bs(x, df=6), or repeat the rows."
        )
    uses = _column_uses(header, plan, categorical)
    if plan.is_formula:
        optional = [name for name in optional if name in uses]  # A dot may have had some taken out.
        for name in sorted(categorical - {*map(header.resolve, uses), *clusters, *choices.by}):
            left_out.setdefault(name, "categorical names it, but the formula does not")
    as_effects = [
        _columns_of(header, effect)
        for effect in plan.effects
        if all(source.is_column and uses[source.text] for source in effect)
    ]
    apart = (
        way for way in choices.clusterings if not way.is_array and {*way.columns} not in as_effects
    )
    read = dict.fromkeys(name for way in apart for name in way.columns)
    targets = _columns_of(header, [plan.target] if plan.target else [])
    filled = [name for name in uses if header.resolve(name) not in targets] if choices.fills else []
    return Planned(plan, left_out, optional, uses, list(read), filled)


def _columns_of(header: Block, sources: Sequence[Source]) -> set[str]:
    return {header.resolve(name) for source in sources for name in source.columns}


def _refuse_other_features(header: Block, plan: Plan, choices: Choices, dropped: set[str]) -> None:
    used = _columns_of(header, [source for term in plan.terms for source in term])
    later = (*plan.effects, *plan.endogenous, *plan.instruments)
    after_bar = _columns_of(header, [source for term in later for source in term])
    features = used if choices.features is None else set(names_of(choices.features, header))
    if ((features ^ used) - after_bar and not plan.has_dot) or (used | after_bar) & dropped:
        raise OptionError(
            "A formula names its own columns. features and drop apply without a formula, or to a "
            "dot in the formula."
        )


def _bare_target(text: str, header: Block) -> Source:
    """A target is a column, or else arithmetic on columns such as `ret - rf`."""
    if header.find(text) is None:
        is_call = "(" in text and text.endswith(")")
        with suppress(*[] if is_call else [OptionError]):
            target = parse_target(text, header.names)
            if is_call or any(map(header.find, target.columns)):
                return target
    return ColumnSource(header.resolve(text))


def _column_uses(header: Block, plan: Plan, categorical: set[str]) -> dict[str, bool]:
    uses: dict[str, bool] = {}
    named = [pair for source in plan.sources for pair in source.columns.items()]
    for source in plan.effect_sources:
        named += [(source.text, True)] if source.is_column else source.columns.items()
    for name, as_category in named:
        uses[name] = uses.get(name, True) and as_category
    return {name: only or header.resolve(name) in categorical for name, only in uses.items()}


def dispensable(header: Block, planned: Planned, choices: Choices) -> list[str]:
    """List the optional columns that serve nothing else, and that all the rows can speak for."""
    if choices.where is not None or choices.frequencies is not None or not planned.optional:
        return []
    named = {header.resolve(name) for name in (choices.holdout_by, choices.time) if name}
    if planned.plan.is_formula:  # It may name a column that its dot stands for too.
        try:
            narrowest = plan_for(header, choices, dict.fromkeys(planned.optional, ""))
        except OptionError:
            return []
        named.update(map(header.resolve, narrowest.uses))
    return [name for name in planned.optional if name not in named]


class Needs(NamedTuple):
    wanted: Wanted
    clusters: frozenset[str]  # These columns only mark the clusters.
    twofold: frozenset[str]  # These are levels or clusters, and values too.
    codes: frozenset[str]  # These are labels that `where` compares with text, and not values.


def needs_of(header: Block, planned: Planned, choices: Choices) -> Needs:
    categorical, where = names_of(choices.categorical, header), choices.where
    uses = [(header.resolve(name), as_levels) for name, as_levels in planned.uses.items()]
    named = [*choices.weighing_columns.values(), *filter(None, [choices.holdout_by])]
    numbers = [*map(header.resolve, named), *(name for name, as_levels in uses if not as_levels)]
    asked = [] if where is None else list(condition_of(where).columns)
    values = [*numbers, *map(header.resolve, asked), *filter(None, [choices.time])]
    codes = {header.resolve(name) for name in asked if is_code(header, where, name)} - {*numbers}
    levels = [*(name for name, _ in uses), *categorical, *choices.by]
    cluster = choices.cluster_columns
    twofold = frozenset(values) & {*cluster, *(name for name, as_levels in uses if as_levels)}
    wanted = Wanted(
        names=list(dict.fromkeys([*levels, *values, *cluster])) or header.names[:1],
        levels=frozenset(levels).difference(values),
        as_written=twofold.union(cluster, choices.by, codes),
    )
    clusters = frozenset(cluster).difference(values, (name for name, _ in uses))
    return Needs(wanted, clusters, twofold, frozenset(codes))
