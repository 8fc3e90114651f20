"""`gradfit.fit` with `by`: fit each group's rows as if they were the whole table."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

from gradfit.api.request import Request
from gradfit.design.account import (
    ABSENT,
    NoObservations,
    outside_reason,
    short_source,
    without_folders,
)
from gradfit.design.grouping import Split, split_groups
from gradfit.errors import GradfitError, GroupWarning, UnseenWarning, caught_warnings, warn
from gradfit.results.grouped_result import GroupedResult
from gradfit.results.result import Result
from gradfit.runtime.progress import progress_bar
from gradfit.tables.block import Block
from gradfit.tables.reading import Conventions
from gradfit.text import counted, group_named, listed, without_numbers
from gradfit.version import __version__

FAILED = "rows of groups that could not be fitted"


def fit_groups(request: Request, fit: Callable[[Request], Result]) -> GroupedResult:
    by, source = list(request.choices.by), short_source(request.header)
    split, where = split_groups(request.table, request.choices), request.choices.where
    inputs = tuple(path.resolve() for path in request.header.paths)
    results, errors = dict[int, Result](), dict[int, GradfitError]()
    warned: dict[tuple[type[Warning], str], dict[int, str]] = {}
    with progress_bar("Groups", len(split.labels)) as advance:
        for k, table in split.groups:
            try:
                with caught_warnings() as caught:
                    result = fit(request._replace(table=table, choices=split.choices))
            except GradfitError as error:
                errors[k] = copy(error)  # Its traceback would hold on to the group's rows.
            else:
                # From a table that is too large for memory, the samples could add up to all of it.
                training = replace(result.training, inputs=inputs)
                if not request.table.in_memory:
                    training = replace(training, samples={}, rows=None)
                name = group_named(by, split.labels[k])
                results[k] = replace(
                    result.labelled(request.header.labels, by),
                    data=replace(result.data, source=f"{source}, {name}"),
                    training=training,
                )
            for category, message in caught:
                kind = "" if category is UnseenWarning else without_numbers(message)
                warned.setdefault((category, kind), {}).setdefault(k, message)
            advance(1)
    if not results:
        raise _all_failed(by, split, errors)
    for (category, _), messages in warned.items():
        _warn(by, split, messages, category)
    empty = {k for k, error in errors.items() if isinstance(error, NoObservations)}
    errors = {k: error for k, error in errors.items() if k not in empty}
    failures = {k: without_folders(str(errors[k]), request.header) for k in sorted(errors)}
    if failures:
        _warn(by, split, failures, GroupWarning)
    skipped = dict(sorted(request.header.skipped.items())) | _skipped(split, results, empty, where)
    # A group whose frequencies are all zero would not be in the table that they stand for.
    places = {k: place for place, k in enumerate(sorted([*results, *errors]))}
    return GroupedResult(
        version=__version__,
        by=by,
        labels=[split.labels[k] for k in places],
        results={places[k]: results[k] for k in sorted(results)},
        failures={places[k]: why for k, why in failures.items()},
        source=source,
        rows_ungrouped=split.ungrouped,
        skipped=skipped,
        notes=[without_folders(note, request.header) for note in split.notes],
        conventions=_conventions(request.header, split, by, results),
    )


def _skipped(
    split: Split, results: dict[int, Result], empty: set[int], where: str | None
) -> dict[str, int]:
    """Count the rows that no result accounts for, except those that are dropped for no group."""
    outside = outside_reason(where)
    counted_outside = sum(result.data.skipped.get(outside, 0) for result in results.values())
    skipped = {
        outside: split.n - sum(split.sizes) - split.ungrouped - counted_outside,
        ABSENT: sum(split.sizes[k] for k in empty),
        FAILED: sum(n for k, n in enumerate(split.sizes) if k not in results and k not in empty),
    }
    in_results = sum(result.data.rows_read for result in results.values())
    assert in_results + split.ungrouped + sum(skipped.values()) == split.n
    return {why: n for why, n in skipped.items() if n}


def _conventions(
    header: Block, split: Split, by: list[str], results: dict[int, Result]
) -> Conventions:
    names, any_case = set(by), set(split.any_case)
    for result in results.values():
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
