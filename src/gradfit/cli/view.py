"""How the commands print a model: as tables or as JSON, with any tests that were asked for."""

import json as json_text
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gradfit.errors import OptionError

if TYPE_CHECKING:
    from gradfit.inference.wald import WaldTest
    from gradfit.model import Model

_EXPORTS = {".md": "to_markdown", ".tex": "to_latex", ".csv": "to_csv"}


@dataclass(frozen=True)
class View:
    json: bool
    level: float
    detail: bool
    equal_slopes: bool
    test: list[str] = field(default_factory=list)
    table: Path | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Removes its own options from those of a command, and checks them before any work."""
        from gradfit.inference.coefficients import checked_level

        view = cls(
            **{name: options.pop(name) for name in options.keys() & cls.__dataclass_fields__}
        )
        if view.table and view.table.suffix.lower() not in _EXPORTS:
            raise OptionError(f"The table must be a .md, .tex or .csv file, not {view.table}.")
        checked_level(view.level)
        return view

    def show(self, models: dict[str, "Model"]) -> None:
        from gradfit.display.sections import Section
        from gradfit.display.summary import side_by_side

        first, alone = next(iter(models.values())), len(models) == 1
        summary = (first.summary if alone else partial(side_by_side, models))(
            level=self.level, detail=self.detail
        )
        if self.table:
            getattr(summary, _EXPORTS[self.table.suffix.lower()])(self.table)
        if self.json:
            content = [
                _as_json(model, self.level, self._tests(model, alone)) for model in models.values()
            ]
            print_json(content[0] if alone else content)
            return
        print_sections(summary.sections)
        # A test that cannot be made is an error, but comes after the tables that took the time.
        if lines := [
            f"{name}: " * (not alone) + repr(test)
            for name, model in models.items()
            for test in self._tests(model, alone)
        ]:
            print()
            print_sections([Section("Tests", lines)])

    def _tests(self, model: "Model", alone: bool) -> list["WaldTest"]:
        tests = [model.wald_test(text) for text in self.test]
        if self.equal_slopes and (alone or len(model.quantiles) > 1):
            tests.append(model.test_equal_slopes())
        return tests


def _as_json(model: "Model", level: float, tests: list["WaldTest"]) -> dict[str, Any]:
    from gradfit.display.regression import columns_of
    from gradfit.inference.coefficients import COLUMNS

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
        **asdict(record.data),
        "rows_calibration": record.calibration.rows if record.calibration else 0,
        "redundant": record.redundant,
        "errors": inference
        and {name: getattr(inference, name) for name in ("se", "method", "df", "clusters")},
        "fits": fits,
        "tests": list(map(asdict, tests)),
        "scores": list(map(asdict, record.scores)),
    }


def print_json(content: Any) -> None:
    print(json_text.dumps(content, indent=2))


def print_sections(sections: Any) -> None:
    from rich.console import Console

    from gradfit.display.sections import show

    show(sections, Console())
