"""`gradfit.fit` with `by`: fit each group's rows as if they were the whole table."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

from gradfit.api.grouped_model import GroupedModel
from gradfit.api.model import Model
from gradfit.api.request import Request
from gradfit.design.grouping import Split, split_table
from gradfit.design.roles import outside_reason, short_source, without_folders
from gradfit.errors import GradfitError, GroupWarning, caught_warnings, warn
from gradfit.results.result import GroupsRecord, SavedGroup
from gradfit.runtime.progress import progress_bar
from gradfit.tables.column import Conventions
from gradfit.tables.table import Table
from gradfit.text import counted, group_named, listed, without_numbers
from gradfit.version import __version__
lazy from gradfit.design.streamed.dealing import split_stream

FAILED = "rows of groups that could not be fitted"


def fit_groups(request: Request, fit: Callable[[Request], Model]) -> GroupedModel:
    by, source = list(request.choices.by), short_source(request.header)
    inputs = [path.resolve() for path in request.header.paths]
    models, errors = dict[int, Model](), dict[int, GradfitError]()
    warned: dict[tuple[type[Warning], str], dict[int, str]] = {}
    split = _split(request)
    with progress_bar("Groups", len(split.labels)) as advance:
        for k, table, choices in split.groups:
            try:
                with caught_warnings() as caught:
                    model = fit(request._replace(table=table, choices=choices))
            except GradfitError as error:  # Its traceback would hold on to the group's rows.
                errors[k] = copy(error)
            else:
                data = replace(model.data, source=f"{source}, {group_named(by, split.labels[k])}")
                # The samples of many groups would add up to all the rows.
                samples = model._samples if isinstance(request.table, Table) else None
                record = replace(model._record, data=data)
                models[k] = Model(
                    record, samples, model._first_criterion, inputs, model._penalty_weights
                )
            for category, message in caught:
                warned.setdefault((category, without_numbers(message)), {}).setdefault(k, message)
            advance(1)
    if not models:
        raise _all_failed(by, split, errors)
    for (category, _), messages in warned.items():
        _warn(by, split, messages, category)
    reasons = {k: without_folders(str(error), request.header) for k, error in errors.items()}
    if reasons:
        _warn(by, split, reasons, GroupWarning)
    groups = [
        SavedGroup(list(label), models[k]._record if k in models else None, reasons.get(k))
        for k, label in enumerate(split.labels)
    ]
    notes = [without_folders(note, request.header) for note in split.notes]
    skipped = _skipped(split, models, request.choices.where)
    conventions = _conventions(request.header, split, by, models)
    saved = GroupsRecord(
        __version__, by, source, split.ungrouped, notes, groups, skipped, conventions
    )
    return GroupedModel(saved, dict(sorted(models.items())), inputs)


def _skipped(split: Split, models: dict[int, Model], where: str | None) -> dict[str, int]:
    """The rows that no model accounts for, but for those that are dropped for having no group."""
    outside = outside_reason(where)
    counted_outside = sum(model.data.skipped.get(outside, 0) for model in models.values())
    skipped = {
        outside: split.n - sum(split.sizes) - split.ungrouped - counted_outside,
        FAILED: sum(size for k, size in enumerate(split.sizes) if k not in models),
    }
    in_models = sum(model.data.rows_read for model in models.values())
    assert in_models + split.ungrouped + sum(skipped.values()) == split.n
    return dict(sorted(split.not_rows.items())) | {why: n for why, n in skipped.items() if n}


def _conventions(
    header: Table, split: Split, by: list[str], models: dict[int, Model]
) -> Conventions:
    recipes = [model._record.recipe for model in models.values()]
    names = {*by, *(name for own in recipes for name in own.variables)}
    any_case = {*split.any_case, *(k for own in recipes for k in own.conventions.any_case or ())}
    return header.conventions(sorted(names), sorted(any_case))


def _split(request: Request) -> Split:
    if isinstance(request.table, Table):
        return split_table(request.table, request.choices)
    return split_stream(request.table, request.choices, request.options.n_jobs)


def _all_failed(by: list[str], split: Split, errors: dict[int, GradfitError]) -> GradfitError:
    first = errors[0]
    if len(set(map(str, errors.values()))) > 1:
        first.args = (f"No group can be fitted. For {group_named(by, split.labels[0])}: {first}",)
    return first


def _warn(by: list[str], split: Split, messages: dict[int, str], category: type[Warning]) -> None:
    """Once for all the groups, with the first one's message."""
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
