"""Open the data of a fit, as its options say.

This needs no Numba, so the command line can read a file while that loads.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gradfit.design.conditions import named_in
from gradfit.design.planning import ATTACHED, Choices, names_of
from gradfit.design.terms.formula import categories_named, names_in
from gradfit.errors import OptionError
from gradfit.options import Spec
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


class Request(NamedTuple):
    table: Table | Stream
    choices: Choices
    spec: Spec

    @property
    def options(self) -> Any:
        return self.spec

    @property
    def header(self) -> Table:
        return self.table if isinstance(self.table, Table) else self.table.header

    def prepared(self, complete: bool = False) -> Prepared:
        """See `prepare` for `complete`."""
        with suppress(TooLarge):
            if isinstance(self.table, Table):
                return prepare(self.table, self.choices, complete)
        table, n_jobs = self.table, self.spec.run.n_jobs
        return prepare_stream(
            from_memory(table, n_jobs) if isinstance(table, Table) else table, self.choices
        )


def _names(*given: Any) -> tuple[str, ...]:
    """What some options may name, before the table shows whether a comma is part of a name."""
    names = [name for own in given for name in (own if isinstance(own, list | tuple) else [own])]
    return tuple(own for name in names if isinstance(name, str) for own in (name, *name.split(",")))


def _reading(target: Any, spec: Spec) -> Reading:
    formula, table, given = target if isinstance(target, str) else "", spec.table, spec.reading
    return Reading(
        na_spellings(given.na),
        wanted=(formula, *names_in(formula)) if formula else (),
        as_text=_names(table.cluster, table.categorical, table.by, categories_named(formula)),
        levels=frozenset(key(text) for _, text in named_in(table.where)),
        verbatim=_names(given.verbatim),
        any_case=_names(given.any_case),
        **{name: getattr(given, name) for name in READING_OPTIONS},
    )


def open_request(data: Any, target: Any, spec: Spec) -> Request:
    if isinstance(data, str) and "~" in data[1:] and hasattr(target, "columns"):
        raise OptionError("The data come first, and then the formula: fit(data, 'y ~ x').")
    if is_on_gpu(data) and spec.run.device == "auto":  # The design is made on the host.
        spec = spec.replace(device=f"cuda:{data.device.id}")
    if spec.run.device.startswith("cuda"):  # A missing GPU is reported before any file is read.
        gpu_number(spec.run.device)
    by, scheduler = spec.table.by, spec.run.scheduler
    if by is not None and (scheduler is not None or is_dask(data)):
        raise OptionError(
            "by fits its groups on this machine, and not on Dask. Give it files without a "
            "scheduler, which may be larger than memory, or fit each group with where."
        )
    chosen = {name: getattr(spec.table, name) for name in spec.table.options()}
    chosen |= {"by": (), "intercept": bool(spec.model.fit_intercept), "seed": spec.run.seed}
    choices = Choices(on_host(target), **chosen)
    if spec.penalty.alpha != 0:
        weights = spec.penalty.penalty_weights
        named = weights if isinstance(weights, Mapping) else {}
        free = frozenset(name for name, weight in named.items() if weight == 0)
        choices = replace(choices, unpenalised=free)
    beside = {
        name: values
        for name in ("target", "weights", "cluster")
        if not isinstance(values := getattr(choices, name), str | int | None)
    }
    if not is_dask(data):
        _, *arrays = in_memory(data, beside)
        choices, beside = replace(choices, **dict(zip(beside, arrays, strict=True))), {}
    reading = _reading(target, spec)
    table = open_data(data, reading, beside=beside, scheduler=scheduler, n_jobs=spec.run.n_jobs)
    request = Request(table, replace(choices, **dict.fromkeys(beside, ATTACHED)), spec)
    verbatim = set(names_of(spec.reading.verbatim, request.header))
    if both := verbatim & set(names_of(spec.reading.any_case, request.header)):
        raise OptionError(f"Both verbatim and any_case name {listed(sorted(both))}. Choose one.")
    if by is None:
        return request
    if not (names := names_of(by if isinstance(by, str | list | tuple) else [by], request.header)):
        raise OptionError("by names no column.")
    return request._replace(choices=replace(choices, by=tuple(names)))
