"""The user's choice of columns and rows, and the opening of a table for a fit.

This needs no Numba, so the command line can read a file while that loads.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gradfit.design.clusterings import Clustering, Ways, are_labels, clusterings_of, ways_in
from gradfit.design.conditions import named_in
from gradfit.design.cutoffs import moment_of
from gradfit.design.terms.formula import categories_named, names_in
from gradfit.design.terms.scales import Scale
from gradfit.design.terms.sources import Source
from gradfit.errors import OptionError
from gradfit.options import Spec, TableOptions
from gradfit.options.sections import Cutoff, Names
from gradfit.tables.block import Block
from gradfit.tables.cells.text import key
from gradfit.tables.opening import ATTACHED, is_array, is_file, open_table
from gradfit.tables.reading import Reading, na_spellings
from gradfit.tables.table import Table
from gradfit.text import listed


@dataclass(frozen=True, eq=False)
class Choices(TableOptions):
    """The options on rows and columns, with the little else that preparing a table must know."""

    target: Any = None  # It is a column's name, a formula or an array.
    by: tuple[str, ...] = ()  # These have been resolved to the table's own names.
    intercept: bool = True
    # Under a penalty, these categories are free of it. Each of the others keeps every level.
    unpenalised: frozenset[str] | None = None
    seed: int = 0
    n_jobs: int | None = None
    absorbs: bool = False  # If this is true, a category with many levels becomes a fixed effect.
    scale: Scale | None = None  # The quantiles are fitted on this scale of the target.
    terms: tuple[Source, ...] | None = None  # These were chosen for a bare target.
    left_out: Mapping[str, str] = frozendict()  # These columns are ruled out, each with its reason.
    time: str | None = None  # Plots go along this column, or else along `holdout_by`.
    clusterings: tuple[Clustering, ...] = ()
    ways: Ways = field(default_factory=dict)  # These are the texts and arrays that `cluster` has.

    def __post_init__(self) -> None:
        """The options were checked when their `Spec` was made."""

    @property
    def fills(self) -> bool:
        return self.missing == "fill"

    @property
    def arrays(self) -> dict[str, Any]:
        """The target, weights, frequencies and clusters that are arrays in memory."""
        given = {"target": self.target, **self.weighing, **self.ways}
        return {option: value for option, value in given.items() if is_array(value)}

    @property
    def weighing_columns(self) -> dict[str, str]:
        """The weights and the frequencies, as far as they are columns of the table."""
        return {option: name for option, name in self.weighing.items() if isinstance(name, str)}

    @property
    def cluster_columns(self) -> list[str]:
        """The table's columns that mark clusters."""
        named = (way.columns for way in self.clusterings if not way.is_array)
        return list(dict.fromkeys(name for names in named for name in names))

    def attached(self) -> Choices:
        """Return the choices for a table whose blocks bring their share of the arrays."""
        attached: dict[str, Any] = dict.fromkeys(self.arrays, ATTACHED)
        ways = {key: attached.pop(key, way) for key, way in self.ways.items()}
        return replace(self, ways=ways, **attached)


def open_for(data: Any, target: Any, spec: Spec) -> tuple[Table, Choices]:
    options, run = spec.table, spec.run
    given = ways_in(options.cluster)
    beside = {"target": target, **options.weighing, **given}
    formula = target if isinstance(target, str) else ""
    reading = _reading(formula, list(given.values()), spec)
    if is_file(data):
        reading = _with_layout_hints(reading, formula, options)
    table, beside = open_table(data, reading, beside, run.scheduler, run.n_jobs)
    header, by = table.header, options.by
    ways = {key: beside.pop(key) for key in given}
    if are_labels(options.cluster, header):
        given = ways = {"cluster": options.cluster}
    clusterings = clusterings_of(options.cluster, given, header)
    if len(clusterings) > 1 and spec.errors.se == "bootstrap":
        raise OptionError(
            "The bootstrap draws whole clusters, so it takes one way of clustering. Give one, or "
            "use se='robust'."
        )
    verbatim = set(names_of(spec.reading.verbatim, header))
    if both := verbatim & set(names_of(spec.reading.any_case, header)):
        raise OptionError(f"Both verbatim and any_case name {listed(sorted(both))}. Choose one.")
    has_formula = is_formula(target, header)
    if options.curves and has_formula:
        raise OptionError(
            "curves chooses the terms for a target alone, and a formula names its own. Give only "
            "the target, or write the curves in the formula, as in 'price ~ s(area) + s(region)'."
        )
    groups = names_of([str(by)] if isinstance(by, int) else by, header)
    if by is not None and not groups:
        raise OptionError("by names no column.")
    chosen: dict[str, Any] = vars(options) | beside | {"by": tuple(groups)}
    for option in "features", "drop", "categorical":
        # A group's result may be made long after the fit, when the user has changed such a list.
        if isinstance(names := chosen[option], Iterable) and not isinstance(names, str):
            chosen[option] = tuple(names)
    chosen["missing"] = options.missing or ("drop" if has_formula else "fill")
    chosen["unseen"] = options.unseen or ("average" if chosen["missing"] == "fill" else "error")
    if options.cutoff is not None and not options.holdout_by:
        chosen["holdout_by"] = _only_date_column(table, options.cutoff)
    return table, Choices(
        **chosen,
        intercept=bool(spec.model.fit_intercept),
        unpenalised=_unpenalised(spec),
        seed=run.seed,
        n_jobs=run.n_jobs,
        absorbs=_absorbs(spec),
        clusterings=clusterings,
        ways=ways,
    )


def is_formula(target: Any, header: Block) -> bool:
    return isinstance(target, str) and "~" in target and not header.find(target)


def _only_date_column(table: Table, cutoff: Cutoff) -> str:
    moment_of(cutoff)
    if len(names := table.date_columns()) == 1:
        return names[0]
    found = f"the columns of dates {listed(names)}" if names else "no column of dates"
    raise OptionError(
        f"{table.header.source} has {found}. Since holdout is a cut-off, name the column to cut "
        "with holdout_by."
    )


def _absorbs(spec: Spec) -> bool:
    """A penalty, a chosen descent, a GPU and some errors need a coefficient for each level."""
    solver, se = spec.solver, spec.errors.se
    is_default = solver.solver == solver.learning_rate == "auto" and not solver.early_stopping
    needs_levels = se in (("iid", "nid", "kernel") if spec.model.is_quantile else ("hc3",))
    return is_default and not (
        needs_levels or spec.penalty.is_active or spec.run.device.startswith("cuda")
    )


def names_of(given: Names, header: Block) -> list[str]:
    """Resolve a list of columns, in which an entry may be several names with commas between."""
    if given is None:
        return []
    entries = [given] if isinstance(given, str) else list(map(str, given))
    split = (
        [entry] if header.find(entry) else filter(str.strip, entry.split(",")) for entry in entries
    )
    return list(dict.fromkeys(header.resolve(name) for names in split for name in names))


def _unpenalised(spec: Spec) -> frozenset[str] | None:
    if spec.penalty.alpha == 0:
        return None
    weights = spec.penalty.penalty_weights
    named = weights if isinstance(weights, Mapping) else {}
    return frozenset(name for name, weight in named.items() if weight == 0)


def _reading(formula: str, clusters: list[Any], spec: Spec) -> Reading:
    table, given = spec.table, spec.reading
    settings: dict[str, Any] = vars(given) | {
        "na": na_spellings(given.na),
        "verbatim": _possible_names(given.verbatim),
        "any_case": _possible_names(given.any_case),
        "as_text": _possible_names(
            clusters, table.categorical, table.by, categories_named(formula)
        ),
    }
    return Reading(**settings)


def _with_layout_hints(reading: Reading, formula: str, options: TableOptions) -> Reading:
    """Add what helps to find a file's header and its totals."""
    return replace(
        reading,
        wanted=(formula, *names_in(formula)) if formula else (),
        is_selective=options.features is not None or _names_its_columns(formula),
        levels=frozenset(key(text) for _, text in named_in(options.where)),
    )


def _names_its_columns(formula: str) -> bool:
    """A target alone uses every column, and so may a formula with a dot that stands alone."""
    return "~" in formula and not re.search(r"(?<!\w)\.(?!\w)", formula)


def _possible_names(*options: Any) -> tuple[str, ...]:
    """List what the options may name, before the table shows whether a comma is part of a name."""
    names: list[str] = []
    for option in options:
        for text in option if isinstance(option, list | tuple) else [option]:
            if isinstance(text, str):
                names += text, *text.split(","), *text.replace("^", ",").split(",")
    return tuple(dict.fromkeys(names))
