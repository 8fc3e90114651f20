"""How the commands print a model: as tables or as JSON, with any tests that were asked for."""

import json as json_text
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

lazy from rich.console import Console

from gradfit.errors import GradfitError, OptionError
from gradfit.options import SummaryOptions
lazy from gradfit.api.grouped_model import GroupedModel
lazy from gradfit.api.model import Model
lazy from gradfit.display.regression import Style, columns_of
lazy from gradfit.display.sections import Section, show
lazy from gradfit.display.summary import side_by_side
lazy from gradfit.inference.coefficients import COLUMNS
lazy from gradfit.inference.wald import WaldTest
lazy from gradfit.results.result import GroupsRecord, Record

_EXPORTS = {".md": "to_markdown", ".tex": "to_latex", ".csv": "to_csv"}


@dataclass(frozen=True)
class View:
    json: bool = False
    level: float = SummaryOptions.level
    detail: bool = SummaryOptions.detail
    equal_slopes: bool = False
    test: tuple[str, ...] = ()
    table: Path | None = None
    terms: list[str] | None = None
    digits: int | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Removes its own options from those of a command, and checks them before any work."""
        view = cls(
            **{name: options.pop(name) for name in options.keys() & cls.__dataclass_fields__}
        )
        if view.table and view.table.suffix.lower() not in _EXPORTS:
            raise OptionError(f"The table must be a .md, .tex or .csv file, not {view.table}.")
        Style(view.level, digits=view.digits)
        return view

    def show(self, models: dict[str, Model | GroupedModel]) -> None:
        first, alone = next(iter(models.values())), len(models) == 1
        if self.table or not self.json:
            summary = (first.summary if alone else partial(side_by_side, models))(
                level=self.level, detail=self.detail, terms=self.terms, digits=self.digits
            )
        if self.table:
            getattr(summary, _EXPORTS[self.table.suffix.lower()])(self.table)
        if self.json:
            content = [self._json(model, alone) for model in models.values()]
            print_json(content[0] if alone else content)
            return
        print_sections(summary.sections)
        # A test that cannot be made is an error, but comes after the tables that took the time.
        if lines := [
            f"{name}: " * (not alone) + line
            for name, model in models.items()
            for line in self._test_lines(model, alone)
        ]:
            print()
            print_sections([Section("Tests", lines)])

    def _test_lines(self, model: Model | GroupedModel, alone: bool) -> list[str]:
        if not isinstance(model, Mapping):
            return list(map(repr, self._tests(model, alone)))
        return [
            f"{', '.join(map(str, label_of(model, group).values()))}: {line}"
            for group, (tests, refusals) in self._group_tests(model, alone).items()
            for line in [*map(repr, tests), *refusals]
        ]

    def _json(self, model: Model | GroupedModel, alone: bool) -> dict[str, Any]:
        if not isinstance(model, Mapping):
            return _as_json(model, self.level, self._tests(model, alone))
        groups = []
        for group, (tests, refusals) in self._group_tests(model, alone).items():
            own = _as_json(model[group], self.level, tests)
            groups.append(
                {"group": label_of(model, group), **own, "notes": own["notes"] + refusals}
            )
        return {
            "target": model.target,
            "by": model.by,
            **_account(model._record),
            "rows_ungrouped": model._record.rows_ungrouped,
            "groups": groups,
            "failed": [
                {"group": label_of(model, group), "reason": reason}
                for group, reason in model.failed.items()
            ],
        }

    def _group_tests(
        self, models: GroupedModel, alone: bool
    ) -> dict[Any, tuple[list[WaldTest], list[str]]]:
        """Each group's tests, or why it has none. That is an error only if no group has any."""
        found, refusals = dict[Any, tuple[list["WaldTest"], list[str]]](), []
        for group, model in models.items():
            try:
                found[group] = self._tests(model, alone), []
            except GradfitError as error:
                found[group] = [], [f"No test: {error}"]
                refusals.append(error)
        if len(refusals) == len(models):
            raise refusals[0]
        return found

    def _tests(self, model: Model, alone: bool) -> list[WaldTest]:
        tests = [model.wald_test(text) for text in self.test]
        if self.equal_slopes and (alone or len(model.quantiles) > 1):
            tests.append(model.test_equal_slopes())
        return tests


def label_of(models: GroupedModel, group: Any) -> dict[str, Any]:
    return dict(zip(models.by, group if len(models.by) > 1 else [group], strict=True))


def _account(record: Record | GroupsRecord) -> dict[str, Any]:
    data, coverage = record.data, record.coverage
    return {
        **asdict(data),
        "rows_skipped": data.rows_skipped,
        "coverage": coverage and asdict(coverage),
    }


def _as_json(model: Model, level: float, tests: list[WaldTest]) -> dict[str, Any]:
    record, inference, fits = model._record, model._record.inference, []
    for fit, column in zip(record.fits, columns_of(record, "", level), strict=True):
        own = {
            name: getattr(fit, name)
            for name in ("quantile", "loss", "converged", "gap", "n_iter", "alpha")
        }
        own["objective"] = fit.loss + fit.penalty
        kept = {term: row for term, row in column.numbers.items() if row[0] == row[0]}
        for j, name in enumerate(["coef", *COLUMNS[1:]] if inference else ["coef"]):
            own[name] = {term: row[j] if row[j] == row[j] else None for term, row in kept.items()}
        if column.errors:
            own |= {"r2": column.errors.r2, "notes": column.errors.notes}
        fits.append(own)
    return {
        "target": record.target,
        **_account(record),
        "redundant": record.redundant,
        "unidentified": record.unidentified,
        "errors": inference
        and {name: getattr(inference, name) for name in ("se", "method", "df", "clusters")},
        "fits": fits,
        "tests": list(map(asdict, tests)),
        "scores": list(map(asdict, record.scores)),
    }


def print_json(content: Any) -> None:
    print(json_text.dumps(content, indent=2))


def print_sections(sections: Any) -> None:
    show(sections, Console())
