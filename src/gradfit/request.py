"""Sort the options of `fit` by the layer that they are for, check them, and open the data.

This needs no Numba, so the command line can read a file while that loads.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gradfit.errors import OptionError
from gradfit.options import ErrorOptions, Options
from gradfit.tables.column import READING_OPTIONS, Reading, na_spellings
from gradfit.tables.formula import names_in
from gradfit.tables.planning import Choices
from gradfit.tables.sources import open_table
from gradfit.tables.table import Table
from gradfit.text import listed

_CHOICES = (
    "features",
    "drop",
    "categorical",
    "weights",
    "holdout",
    "holdout_by",
    "calibrate",
    "cluster",
)
_ERRORS = tuple(ErrorOptions.__dataclass_fields__)


class Request(NamedTuple):
    table: Table
    choices: Choices
    options: Options
    errors: ErrorOptions


def open_for_fit(data: Any, target: Any, given: dict[str, Any]) -> Request:
    given = dict(given)
    errors = ErrorOptions(**{name: given.pop(name) for name in _ERRORS if name in given})
    wanted = (target, *names_in(target)) if isinstance(target, str) else ()
    reading = Reading(
        na_spellings(given.pop("na", None)),
        wanted=wanted,
        **{name: given.pop(name, None) for name in READING_OPTIONS},
    )
    chosen = {name: given.pop(name, None) for name in _CHOICES}
    if unknown := given.keys() - Options.__dataclass_fields__.keys():
        known = [*Options.__dataclass_fields__, *_CHOICES, *_ERRORS, *READING_OPTIONS, "na"]
        raise OptionError(
            f"There is no option {listed(sorted(unknown))}. The options are "
            f"{', '.join(sorted(known))}."
        )
    options = Options(**given)
    errors.check(options, clustered=chosen["cluster"] is not None)
    choices = Choices(target, intercept=bool(options.fit_intercept), seed=options.seed, **chosen)
    if options.alpha != 0:
        named = options.penalty_weights if isinstance(options.penalty_weights, Mapping) else {}
        free = frozenset(name for name, weight in named.items() if weight == 0)
        choices = replace(choices, unpenalised=free)
    return Request(open_table(data, reading), choices, options, errors)
