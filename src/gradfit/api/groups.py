"""`gradfit.fit` with `by`: fit each group's rows as if they were the whole table.

Small groups that have the same terms are solved together. Such a group's own table is prepared,
and its result recorded, only when that is asked for. A summary needs only its outline, and so
does most saving.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from gradfit.api.request import Request
from gradfit.api.small_designs import Outcome, SmallDesign, has_plain_errors, suits
from gradfit.design.account import (
    ABSENT,
    NoObservations,
    outside_reason,
    short_source,
    without_folders,
)
from gradfit.design.choices import Choices
from gradfit.design.grouping import Batch, Label, Split, split_groups
from gradfit.design.planning import Planned
from gradfit.design.pooling import PooledDesign, pooled_designs, with_own_averages
from gradfit.errors import (
    GradfitError,
    GroupWarning,
    UnseenWarning,
    caught_warnings,
    interruptible,
    warn,
)
from gradfit.options import Spec
from gradfit.results.column_sizes import ColumnSizes
from gradfit.results.grouped_result import GroupedResult
from gradfit.results.pools import DeferredResults, Entry, Outliner, Pool
from gradfit.results.result import Result, Training
from gradfit.runtime.progress import Advance, progress_bar
from gradfit.solvers import small as small_fits
from gradfit.solvers.solve import may_be_small
from gradfit.tables.block import Block
from gradfit.tables.reading import Conventions
from gradfit.tables.table import Table
from gradfit.text import counted, group_named, listed, without_numbers
from gradfit.version import __version__

FAILED = "rows of groups that could not be fitted"


class Fitter(Protocol):
    """A fit of one table. If it is given what `solved` it, it has only to prepare and record."""

    def __call__(self, request: Request, solved: Callable[[], Outcome] | None = None) -> Result: ...


@dataclass(frozen=True)
class _Recorder:
    """This makes a group's result. It keeps no hold on the whole table."""

    fit: Fitter
    choices: Choices
    spec: Spec
    planned: Planned
    by: list[str]
    labels: list[Label]
    source: str
    inputs: tuple[Path, ...]
    descriptions: Mapping[str, str]
    # From a table that is too large for memory, samples could add up to all of it.
    keeps_rows: bool

    def of_table(self, k: int, table: Table, solved: Callable[[], Outcome] | None = None) -> Result:
        result = self.fit(Request(table, self.choices, self.spec, self.planned), solved)
        training = replace(result.training, inputs=self.inputs)
        if not self.keeps_rows:
            training = replace(training, samples={}, rows=None)
        return replace(
            result.labelled(self.descriptions, self.by),
            data=replace(result.data, source=self.source_of(k)),
            training=training,
        )

    def of_member(self, k: int, batch: Batch, small: SmallDesign, place: int) -> Result:
        return self.of_table(k, batch.table(k), partial(small.outcome, place))

    def source_of(self, k: int) -> str:
        return f"{self.source}, {group_named(self.by, self.labels[k])}"


class _Outliner:
    """This makes outlines of a pool's results. Groups of equal traits share one prepared table."""

    def __init__(self, recorder: _Recorder, pool: PooledDesign, small: SmallDesign) -> None:
        self._recorder, self._small, self._templates = recorder, small, dict[bytes, Result]()
        self._batch, self._groups, self._traits = pool.batch, pool.groups, pool.traits
        self._columns, self._weights = pool.design.columns, pool.design.weights

    def __call__(self, place: int, predicts: bool) -> Result:
        k, key = self._groups[place], self._traits[place].tobytes()
        fitted, inference, notes = self._small.outcome(place)
        if key not in self._templates:
            made = self._recorder.of_table(k, self._batch.table(k), lambda: (fitted, inference, []))
            self._templates[key] = replace(made, training=Training(made.inputs))
        template = self._templates[key]
        start, stop = self._small.found.rows.edges[place : place + 2].tolist()
        recipe = template.recipe
        if predicts:
            recipe = with_own_averages(recipe, self._columns, self._weights, slice(start, stop))
        source, notes = self._recorder.source_of(k), template.data.notes + notes
        return replace(
            template,
            fits=fitted.fits,
            recipe=recipe,
            inference=inference,
            column_sizes=ColumnSizes.of(fitted),
            data=replace(template.data, source=source, rows=stop - start, notes=notes),
        )


class _RowCounts(NamedTuple):
    """What a group's own fit found."""

    read: int
    outside: int  # So many of those do not meet the condition of `where`.


class _Progress:
    """The groups that have been fitted so far, or have failed, and their warnings by kind."""

    def __init__(self, recorder: _Recorder, advance: Advance) -> None:
        self._recorder, self._advance, self.pools = recorder, advance, list[Pool]()
        self.results, self.errors = dict[int, Entry](), dict[int, GradfitError]()
        self.outlines = dict[int, Outliner]()
        self.warned: dict[tuple[type[Warning], str], dict[int, str]] = {}
        self.rows = dict[int, _RowCounts]()  # Each group with a result has them.

    def fit_table(self, k: int, table: Table) -> None:
        try:
            with caught_warnings() as caught:
                result = self.results[k] = self._recorder.of_table(k, table)
            outside = result.data.skipped.get(outside_reason(self._recorder.choices.where), 0)
            self.rows[k] = _RowCounts(result.data.rows_read, outside)
        except GradfitError as error:
            self.errors[k] = copy(error)  # Its traceback would hold on to the group's rows.
        self._note(caught, [k])
        self._advance(1)

    def fit_batch(self, batch: Batch) -> None:
        """Fit the small groups together where they can be, and all the others one by one."""
        choices, spec = self._recorder.choices, self._recorder.spec
        if may_be_small(spec) and has_plain_errors(spec):
            groups = [k for k in batch.members if batch.size(k) <= small_fits.MAX_ROWS]
            with interruptible():
                for pool in pooled_designs(batch, groups, choices, self._recorder.planned):
                    self._fit_pool(pool)
        for k in batch.members:
            if k not in self.results:
                self.fit_table(k, batch.table(k))

    def _fit_pool(self, pool: PooledDesign) -> None:
        batch, numbers, recipe, design, edges, *_ = pool
        recorder, sizes = self._recorder, np.diff(edges).tolist()
        if not any(suits(recipe, size, recorder.spec) for size in set(sizes)):
            return
        small = SmallDesign(design, recipe, recorder.spec, edges)
        if not (places := small.finished):
            return
        groups = [numbers[place] for place in places]
        makers = [partial(recorder.of_member, numbers[j], batch, small, j) for j in places]
        try:
            first = makers[0]()
        except GradfitError:  # The options are at fault, which each group will report.
            return
        by_size: dict[int, list[int]] = {}
        for k, place, make in zip(groups, places, makers, strict=True):
            self.results[k] = make if recorder.keeps_rows else make()
            self.rows[k] = _RowCounts(batch.size(k), pool.outside[place])
            by_size.setdefault(sizes[place], []).append(k)
        self.results[groups[0]] = first
        if recorder.keeps_rows and not first.scores:  # Scores would need each group's rows.
            outline = _Outliner(recorder, pool, small)
            self.outlines |= {numbers[place]: partial(outline, place) for place in places}
        self.pools.append(Pool(first, np.array(groups), *small.arrays()))
        for size, alike in by_size.items():
            with caught_warnings() as caught:
                small.warn(size)
            self._note(caught, alike)
        self._advance(len(groups))

    def _note(self, caught: list[tuple[type[Warning], str]], groups: list[int]) -> None:
        for category, message in caught:
            kind = "" if category is UnseenWarning else without_numbers(message)
            messages = self.warned.setdefault((category, kind), {})
            for k in groups:
                messages.setdefault(k, message)


def fit_groups(request: Request, fit: Fitter) -> GroupedResult:
    by, header, source = list(request.choices.by), request.header, short_source(request.header)
    split, where = split_groups(request.table, request.choices), request.choices.where
    inputs, in_memory = tuple(path.resolve() for path in header.paths), request.table.in_memory
    recorder = _Recorder(
        fit,
        split.choices,
        request.spec,
        split.planned,
        by,
        split.labels,
        source,
        inputs,
        header.labels,
        in_memory,
    )
    with progress_bar("Groups", len(split.labels)) as advance:
        done = _Progress(recorder, advance)
        for batch in split.batches:
            if isinstance(batch, Batch):
                done.fit_batch(batch)
            else:
                done.fit_table(*batch)
    results, errors = done.results, done.errors
    if not results:
        raise _all_failed(by, split, errors)
    for (category, _), messages in sorted(done.warned.items(), key=lambda item: min(item[1])):
        _warn(by, split, messages, category)
    empty = {k for k, error in errors.items() if isinstance(error, NoObservations)}
    errors = {k: error for k, error in errors.items() if k not in empty}
    failures = {k: without_folders(str(errors[k]), request.header) for k in sorted(errors)}
    if failures:
        _warn(by, split, failures, GroupWarning)
    skipped = dict(sorted(request.header.skipped.items())) | _skipped(
        split, done.rows, empty, where
    )
    # A group whose frequencies are all zero would not be in the table that they stand for. Without
    # frequencies no number changes, and only then are there pools.
    places = {k: place for place, k in enumerate(sorted([*results, *errors]))}
    made = [one for one in results.values() if isinstance(one, Result)]  # Each pool has one.
    entries = {places[k]: results[k] for k in sorted(results)}
    return GroupedResult(
        version=__version__,
        by=by,
        labels=[split.labels[k] for k in places],
        results=DeferredResults(entries, done.pools, done.outlines),
        failures={places[k]: why for k, why in failures.items()},
        source=source,
        rows_ungrouped=split.ungrouped,
        skipped=skipped,
        notes=[without_folders(note, request.header) for note in split.notes],
        conventions=_conventions(header, split, by, made),
    )


def _skipped(
    split: Split, results: dict[int, _RowCounts], empty: set[int], where: str | None
) -> dict[str, int]:
    """Count the rows that no result accounts for, except those that are dropped for no group."""
    outside = outside_reason(where)
    counted_outside = sum(rows.outside for rows in results.values())
    skipped = {
        outside: split.n - sum(split.sizes) - split.ungrouped - counted_outside,
        ABSENT: sum(split.sizes[k] for k in empty),
        FAILED: sum(n for k, n in enumerate(split.sizes) if k not in results and k not in empty),
    }
    in_results = sum(rows.read for rows in results.values())
    assert in_results + split.ungrouped + sum(skipped.values()) == split.n, "Rows are miscounted."
    return {why: n for why, n in skipped.items() if n}


def _conventions(header: Block, split: Split, by: list[str], results: list[Result]) -> Conventions:
    names, any_case = set(by), set(split.any_case)
    for result in results:
        names.update(result.recipe.variables)
        any_case.update(result.recipe.conventions.any_case or ())
    return header.conventions(sorted(names), sorted(any_case))


def _all_failed(by: list[str], split: Split, errors: dict[int, GradfitError]) -> GradfitError:
    first = errors[0]
    if len(set(map(str, errors.values()))) > 1:
        first.args = (f"No group can be fitted. For {group_named(by, split.labels[0])}: {first}",)
    return first


def _warn(by: list[str], split: Split, messages: dict[int, str], category: type[Warning]) -> None:
    """Warn once for all the groups, with the first one's message."""
    first = min(messages)
    text = f"For {group_named(by, split.labels[first])}: {messages[first]}"
    names = listed(", ".join(split.labels[k]) for k in sorted(messages))
    count = f"{len(messages):,} of {counted(len(split.labels), 'group')}"
    if category is GroupWarning:
        text = f"{count} could not be fitted: {names}. {text}"
    elif len(messages) == len(split.labels) and len(set(messages.values())) == 1:
        text = messages[first]
    elif len(messages) > 1:
        text += f" The like holds for {count}: {names}."
    warn(text, category)
