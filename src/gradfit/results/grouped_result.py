"""The record of a fit by group: the labels, and a `Result` for each group that was fitted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from gradfit.design.account import Account
from gradfit.design.grouping import Label
from gradfit.results.coverage import Coverage
from gradfit.results.pools import DeferredResults, Pooled, pooled
from gradfit.results.result import Result
from gradfit.tables.column import label
from gradfit.tables.reading import Conventions
from gradfit.text import group_named

type AnyResult = Result | GroupedResult


@dataclass(frozen=True, eq=False)
class GroupedResult:
    """A group's number is its place among the labels. It has either a result or a failure."""

    version: str
    by: list[str]
    labels: list[Label]
    results: Mapping[int, Result]
    failures: dict[int, str]
    source: str
    rows_ungrouped: int  # These rows lack a value in a column of `by`.
    skipped: dict[str, int]  # This counts the rows that are in no result's account, by reason.
    notes: list[str]  # These are about reading the table.
    conventions: Conventions  # These cover the columns of `by` and those of every result.

    def name_of(self, group: int) -> str:
        return group_named(self.by, self.labels[group])

    @cached_property
    def typed_labels(self) -> list[tuple[str | float, ...]]:
        return list(zip(*map(typed_levels, zip(*self.labels, strict=True)), strict=True))

    @cached_property
    def pooled(self) -> Pooled:
        return pooled(self.results)

    @property
    def in_outline(self) -> GroupedResult:
        """The same result for a summary, which spares most small groups preparing their tables.

        A group's outline has its own fits, errors and account. What else it would learn from its
        rows is another group's, such as the shares of its levels, so it must not predict.
        """
        results = self.results
        if isinstance(results, DeferredResults):
            results = results.outlines
        return replace(self, results=results)

    @property
    def inputs(self) -> tuple[Path, ...]:
        return first_of(self).inputs

    @cached_property
    def data(self) -> Account:
        """The totals of all the rows. Those with no group are among the dropped."""
        accounts = [result.data for result in self.in_outline.results.values()]
        missing, skipped, filled = Counter[str](), Counter[str](), Counter[str]()
        for account in accounts:
            missing.update(account.missing)
            skipped.update(account.skipped)
            filled.update(account.filled)
        missing[" or ".join(self.by)] += self.rows_ungrouped
        skipped.update(self.skipped)
        return Account(
            source=self.source,
            rows=sum(account.rows for account in accounts),
            rows_held_out=sum(account.rows_held_out for account in accounts),
            rows_calibration=sum(account.rows_calibration for account in accounts),
            rows_dropped=sum(account.rows_dropped for account in accounts) + self.rows_ungrouped,
            missing=dict(+missing),
            skipped=dict(skipped),
            filled=dict(filled),
            left_out={
                name: reason
                for name, reason in accounts[0].left_out.items()
                if all(account.left_out.get(name) == reason for account in accounts)
            },
            weights=accounts[0].weights,
            frequencies=accounts[0].frequencies,
            repeats=sum(account.repeats for account in accounts),
            notes=self.notes,
        )

    @property
    def coverage(self) -> Coverage | None:
        """The coverage of the held-out rows of all the groups that have intervals."""
        if not (parts := [result.coverage for result in self.results.values() if result.coverage]):
            return None
        rows = [part.rows for part in parts]
        share, width = np.average([(part.coverage, part.width) for part in parts], 0, rows).tolist()
        return Coverage(parts[0].level, sum(rows), share, width)


def first_of(result: AnyResult) -> Result:
    """Return the first group's result. All groups share their target, loss and quantiles."""
    return next(iter(result.results.values()))


def examples_of(result: AnyResult) -> list[Result]:
    """Return results that have all the groups' terms between them, and any unconverged fit."""
    return [result] if isinstance(result, Result) else result.pooled.examples


def typed_levels(levels: Sequence[str]) -> Sequence[str | float]:
    """Turn a column's levels into numbers, if each is written just as a number would be."""
    try:
        numbers = list(map(float, levels))
    except ValueError:
        return levels
    if not np.isfinite(numbers).all() or [label("number", x) for x in numbers] != list(levels):
        return levels
    return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers
