"""Sort the options of `fit` by the layer that they are for, check them, and open the data.

This needs no Numba, so the command line can read a file while that loads.
"""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gradfit.design.conditions import named_in
from gradfit.design.planning import ATTACHED, Choices, names_of
from gradfit.design.terms.formula import categories_named, names_in
from gradfit.errors import OptionError
from gradfit.options import ErrorOptions, Options
from gradfit.runtime.arrays import is_on_gpu, on_host
from gradfit.runtime.blocks.collections import in_memory, is_dask
from gradfit.tables.column import READING_OPTIONS, Reading, key, na_spellings
from gradfit.tables.sources import open_data
from gradfit.tables.table import Table, TooLarge
from gradfit.text import listed
lazy from gradfit.design.prepare import prepare
lazy from gradfit.design.prepared import Prepared
lazy from gradfit.design.streamed.prepare import prepare_stream
lazy from gradfit.rows.gpu.device import gpu_number
lazy from gradfit.tables.streamed.sources import from_memory
lazy from gradfit.tables.streamed.stream import Stream

_CHOICES = (
    "features",
    "drop",
    "categorical",
    "where",
    "weights",
    "holdout",
    "holdout_by",
    "calibrate",
    "cluster",
)
_SPELLING = ("verbatim", "any_case")
_ERRORS = tuple(ErrorOptions.__dataclass_fields__)
# Columns in `by`. A longer list is the rows' labels themselves.
MAX_BY = 8
# What other tools call some of the options.
_ELSEWHERE = {
    "q": "quantile",
    "tau": "quantile",
    "epochs": "max_iter",
    "lr": "learning_rate",
    "seed": "random_state",
    "subset": "where",
    "sample_weight": "weights",
    "cov_type": "se",
    "groupby": "by",
}


class Request(NamedTuple):
    table: Table | Stream
    choices: Choices
    options: Options
    errors: ErrorOptions

    @property
    def header(self) -> Table:
        return self.table if isinstance(self.table, Table) else self.table.header

    def prepared(self, complete: bool = False) -> Prepared:
        """See `prepare` for `complete`."""
        with suppress(TooLarge):
            if isinstance(self.table, Table):
                return prepare(self.table, self.choices, complete)
        table, n_jobs = self.table, self.options.n_jobs
        return prepare_stream(
            from_memory(table, n_jobs) if isinstance(table, Table) else table, self.choices
        )


def _names(*given: Any) -> tuple[str, ...]:
    """What some options may name, before the table shows whether a comma is part of a name."""
    names = [name for own in given for name in (own if isinstance(own, list | tuple) else [own])]
    return tuple(own for name in names if isinstance(name, str) for own in (name, *name.split(",")))


def _reading(target: Any, given: dict[str, Any]) -> Reading:
    """The options that say how to read the table are taken out of `given`."""
    formula = target if isinstance(target, str) else ""
    labels = map(given.get, ("cluster", "categorical", "by"))
    return Reading(
        na_spellings(given.pop("na", None)),
        wanted=(formula, *names_in(formula)) if formula else (),
        as_text=_names(*labels, categories_named(formula)),
        levels=frozenset(key(text) for _, text in named_in(given.get("where"))),
        verbatim=_names(given.pop("verbatim", None)),
        any_case=_names(given.pop("any_case", None)),
        **{name: given.pop(name, None) for name in READING_OPTIONS},
    )


def open_for_fit(data: Any, target: Any, given: dict[str, Any]) -> Request:
    if isinstance(data, str) and "~" in data[1:] and hasattr(target, "columns"):
        raise OptionError("The data come first, and then the formula: fit(data, 'y ~ x').")
    if is_on_gpu(data) and given.get("device", "auto") == "auto":  # A design is made on the host.
        given = given | {"device": f"cuda:{data.device.id}"}
    target, given = on_host(target), {name: on_host(own) for name, own in given.items()}
    errors = ErrorOptions(**{name: given.pop(name) for name in _ERRORS if name in given})
    spelt, reading = list(map(given.get, _SPELLING)), _reading(target, given)
    scheduler, by = given.pop("scheduler", None), given.pop("by", None)
    chosen = {name: given.pop(name, None) for name in _CHOICES}
    if unknown := given.keys() - Options.__dataclass_fields__.keys():
        known = [*Options.__dataclass_fields__, *_CHOICES, *_ERRORS, *READING_OPTIONS]
        known += "na", "scheduler", "by", *_SPELLING
        nearest = difflib.get_close_matches(
            _ELSEWHERE.get(min(unknown), min(unknown)), known, 1, 0.75
        )
        raise OptionError(
            f"There is no option {listed(sorted(unknown))}. "
            + (f"Did you mean {listed(nearest)}? " if nearest else "")
            + f"The options are {', '.join(sorted(known))}."
        )
    options = Options(**given)
    if options.device.startswith("cuda"):  # Before any file is read.
        gpu_number(options.device)
    if by is not None:
        _check_by(by, options, on_dask=scheduler is not None or is_dask(data))
    errors.check(options, clustered=chosen["cluster"] is not None)
    choices = Choices(target, intercept=bool(options.fit_intercept), seed=options.seed, **chosen)
    if options.alpha != 0:
        named = options.penalty_weights if isinstance(options.penalty_weights, Mapping) else {}
        free = frozenset(name for name, weight in named.items() if weight == 0)
        choices = replace(choices, unpenalised=free)
    beside = {
        name: own
        for name in ("target", "weights", "cluster")
        if not isinstance(own := getattr(choices, name), str | int | None)
    }
    if not is_dask(data):
        _, *values = in_memory(data, beside)
        choices, beside = replace(choices, **dict(zip(beside, values, strict=True))), {}
    table = open_data(data, reading, beside=beside, scheduler=scheduler, n_jobs=options.n_jobs)
    request = Request(table, replace(choices, **dict.fromkeys(beside, ATTACHED)), options, errors)
    verbatim, any_case = (set(names_of(own, request.header)) for own in spelt)
    if both := verbatim & any_case:
        raise OptionError(f"Both verbatim and any_case name {listed(sorted(both))}. Choose one.")
    if by is None:
        return request
    if not (
        names := tuple(names_of(by if isinstance(by, str | list | tuple) else [by], request.header))
    ):
        raise OptionError("by names no column.")
    return request._replace(choices=replace(choices, by=names))


def _check_by(by: Any, options: Options, on_dask: bool) -> None:
    names = by if isinstance(by, list | tuple) else [by]
    if len(names) > MAX_BY or not all(isinstance(name, str | int) for name in names):
        raise OptionError(
            f"by takes the name of a column, or a list of up to {MAX_BY}. To group by an array, "
            "make it a column."
        )
    if on_dask:
        raise OptionError(
            "by fits its groups on this machine, and not on Dask. Give it files without a "
            "scheduler, which may be larger than memory, or fit each group with where."
        )
    if isinstance(options.cv, list | tuple):
        raise OptionError("With by, cv is a number of folds or a splitter, not indices of rows.")
