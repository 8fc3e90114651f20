"""The user's choice of columns and rows, and the opening of a table for a fit.

This needs no Numba, so the command line can read a file while that loads.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradfit.design.conditions import named_in
from gradfit.design.terms.formula import categories_named, names_in
from gradfit.errors import OptionError
from gradfit.options import Spec, TableOptions
from gradfit.options.sections import Names
from gradfit.tables.block import Block
from gradfit.tables.cells.text import key
from gradfit.tables.opening import open_table
from gradfit.tables.reading import Reading, na_spellings
from gradfit.tables.table import Table
from gradfit.text import listed

# This says whether the fit or its errors will ask for the Gram matrix of all the rows, on the host.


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

    def __post_init__(self) -> None:
        """The options were checked when their `Spec` was made."""


def open_for(data: Any, target: Any, spec: Spec) -> tuple[Table, Choices]:
    options, run = spec.table, spec.run
    beside = {"target": target, "weights": options.weights, "cluster": options.cluster}
    table, beside = open_table(data, _reading(target, spec), beside, run.scheduler, run.n_jobs)
    header, by = table.header, options.by
    verbatim = set(names_of(spec.reading.verbatim, header))
    if both := verbatim & set(names_of(spec.reading.any_case, header)):
        raise OptionError(f"Both verbatim and any_case name {listed(sorted(both))}. Choose one.")
    groups = names_of([str(by)] if isinstance(by, int) else by, header)
    if by is not None and not groups:
        raise OptionError("by names no column.")
    chosen: dict[str, Any] = vars(options) | beside | {"by": tuple(groups)}
    return table, Choices(
        **chosen,
        intercept=bool(spec.model.fit_intercept),
        unpenalised=_unpenalised(spec),
        seed=run.seed,
        n_jobs=run.n_jobs,
    )


def names_of(given: Names, header: Block) -> list[str]:
    """Resolve a list of columns, in which an entry may be several names with commas between."""
    entries = [] if given is None else [given] if isinstance(given, str) else list(map(str, given))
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


def _reading(target: Any, spec: Spec) -> Reading:
    formula, table, given = target if isinstance(target, str) else "", spec.table, spec.reading
    settings: dict[str, Any] = vars(given) | {
        "na": na_spellings(given.na),
        "wanted": (formula, *names_in(formula)) if formula else (),
        "as_text": _possible_names(
            table.cluster, table.categorical, table.by, categories_named(formula)
        ),
        "levels": frozenset(key(text) for _, text in named_in(table.where)),
        "verbatim": _possible_names(given.verbatim),
        "any_case": _possible_names(given.any_case),
    }
    return Reading(**settings)


def _possible_names(*options: Any) -> tuple[str, ...]:
    """List what the options may name, before the table shows whether a comma is part of a name."""
    entries = [entry for o in options for entry in (o if isinstance(o, list | tuple) else [o])]
    texts = (entry for entry in entries if isinstance(entry, str))
    return tuple(name for text in texts for name in (text, *text.split(",")))
