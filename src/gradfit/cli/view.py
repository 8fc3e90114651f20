"""How the commands print models, tests and scores: as tables or as JSON."""

import json as json_text
import math
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from gradfit.cli.flags import with_flags
from gradfit.errors import GradfitError, OptionError
from gradfit.options import SummaryOptions
from gradfit.results.first_stage import first_stage_table
from gradfit.results.grouped_result import AnyResult, GroupedResult
lazy from gradfit.api.grouped_model import GroupedModel
lazy from gradfit.api.model import Model
lazy from gradfit.design.terms.writing import formula_of
lazy from gradfit.display.columns import columns_of
lazy from gradfit.display.effects_file import write_effects
lazy from gradfit.display.scores import interval_section, score_section
lazy from gradfit.display.sections import Section
lazy from gradfit.display.summary import side_by_side
lazy from gradfit.display.terminal import show
lazy from gradfit.display.zeros import cleaned_scores
lazy from gradfit.inference.coefficients import COLUMNS
lazy from gradfit.inference.first_stage import FirstStage, Statistic
lazy from gradfit.inference.scores import Score, mean_pinballs
lazy from gradfit.inference.wald import WaldTest
lazy from gradfit.results.curves import SIZE_COLUMNS
lazy from gradfit.results.predictor import Evaluation
lazy from gradfit.results.result import Result

_EXPORTS = {
    ".tex": "to_latex",
    ".md": "to_markdown",
    ".html": "to_html",
    ".docx": "to_docx",
    ".xlsx": "to_xlsx",
    ".csv": "to_csv",
}
FRAME_FILES = (".csv", ".tsv", ".parquet")

type Json = dict[str, object]


class _Tests(NamedTuple):
    made: list[WaldTest]
    refusals: list[str]  # These say why a group has no tests.


@dataclass(frozen=True)
class View:
    json: bool = False
    equal_slopes: bool = False
    test: tuple[str, ...] = ()
    table: Path | None = None
    fixed_effects: Path | None = None
    style: SummaryOptions = field(default_factory=SummaryOptions)

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Take the view's options out of those of a command, and check them before any work."""

        def taken(names: Iterable[str]) -> dict[str, Any]:
            return {name: options.pop(name) for name in options.keys() & names}

        style = SummaryOptions(**taken(SummaryOptions.options()))
        view = cls(**taken(cls.__dataclass_fields__), style=style)
        if view.table and view.table.suffix.lower() not in _EXPORTS:
            raise OptionError(
                f"The table must end in one of {', '.join(_EXPORTS)}, unlike {view.table}."
            )
        if view.fixed_effects and view.fixed_effects.suffix.lower() not in FRAME_FILES:
            raise OptionError(
                f"The fixed effects go to a .csv, .tsv or .parquet file, not {view.fixed_effects}."
            )
        return view

    def show(self, models: dict[str, Model | GroupedModel]) -> None:
        first, alone = next(iter(models.values())), len(models) == 1
        if self.fixed_effects:
            if not alone:
                raise OptionError("--fixed-effects takes one model at a time.")
            write_effects(effects := first.fixed_effects(), self.fixed_effects)
            if effects.empty:
                print("The model has no fixed effects, so their file has no rows.", file=sys.stderr)
        if self.table or not self.json:
            summary = (first.summary if alone else partial(side_by_side, models))(
                **{name: getattr(self.style, name) for name in SummaryOptions.options()}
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
        if not (self.test or self.equal_slopes):
            return []
        if isinstance(model, Model):
            return list(map(repr, self._tests(model, alone)))
        return [
            f"{', '.join(map(str, model.result.typed_labels[k]))}: {line}"
            for k, tests in self._group_tests(model.result, alone).items()
            for line in [*map(repr, tests.made), *tests.refusals]
        ]

    def _json(self, model: Model | GroupedModel, alone: bool) -> Json:
        if isinstance(model, Model):
            return _as_json(model.result, self.style.level, _Tests(self._tests(model, alone), []))
        grouped = model.result
        return {
            "target": model.target,
            "formula": model.formula,
            "by": model.by,
            **_account(grouped),
            "rows_ungrouped": grouped.rows_ungrouped,
            "groups": [
                {
                    "group": _label_of(grouped, k),
                    **_as_json(grouped.results[k], self.style.level, tests),
                }
                for k, tests in self._group_tests(grouped, alone).items()
            ],
            "failed": [
                {"group": _label_of(grouped, k), "reason": reason}
                for k, reason in grouped.failures.items()
            ],
        }

    def _group_tests(self, grouped: GroupedResult, alone: bool) -> dict[int, _Tests]:
        """A group that cannot be tested is an error only if no group can be."""
        tests, errors = {}, []
        for k, result in grouped.results.items():
            try:
                tests[k] = _Tests(self._tests(Model(result), alone), [])
            except GradfitError as error:
                tests[k] = _Tests([], [f"No test: {error}"])
                errors.append(error)
        if len(errors) == len(tests):
            raise errors[0]
        return tests

    def _tests(self, model: Model, alone: bool) -> list[WaldTest]:
        tests = [model.wald_test(text) for text in self.test]
        if self.equal_slopes and (alone or len(model.quantiles) > 1):
            tests.append(model.test_equal_slopes())
        return tests


def _label_of(result: AnyResult, group: int | None) -> Json:
    if group is None or not isinstance(result, GroupedResult):
        return {}
    return dict(zip(result.by, result.typed_labels[group], strict=True))


def _account(result: AnyResult) -> Json:
    data, coverage = result.data, result.coverage
    return {
        **asdict(data),
        "observations": data.observations,
        "rows_skipped": data.rows_skipped,
        "coverage": coverage and asdict(coverage),
    }


def _as_json(result: Result, level: float, tests: _Tests) -> Json:
    inference, fits = result.inference, []
    for fit, column in zip(result.fits, columns_of(result, "", level), strict=True):
        entry: Json = {
            "quantile": fit.quantile,
            "loss": fit.loss,
            "converged": fit.converged,
            "gap": finite_or_none(fit.gap),
            "unique": fit.is_unique,
            "n_iter": fit.n_iter,
            "alpha": fit.alpha,
            "objective": fit.loss + fit.penalty,
        }
        known = {term: row for term, row in column.estimates.items() if not math.isnan(row.value)}
        for j, name in enumerate(["coef", *COLUMNS[1:]] if inference else ["coef"]):
            entry[name] = {term: finite_or_none(row[j]) for term, row in known.items()}
        if column.sizes:
            for name in SIZE_COLUMNS:
                entry[name] = {term: getattr(size, name) for term, size in column.sizes.items()}
        if column.errors:
            entry |= {name: getattr(column.errors, name) for name in ("r2", "within_r2", "notes")}
            entry["method"] = column.errors.method or (inference and inference.method)
        fits.append(entry)
    return {
        "target": result.target,
        "formula": formula_of([result.recipe]),
        "scale": result.recipe.scale and result.recipe.scale.name,
        **_account(result),
        "notes": result.data.notes + tests.refusals,
        "redundant": result.redundant,
        "unidentified": result.unidentified,
        "fixed_effects": {effect.text: effect.count for effect in result.recipe.effects},
        "errors": inference
        and {
            **{name: getattr(inference, name) for name in ("se", "method", "df")},
            "clusters": min(inference.clusters, default=None),
            "cluster_names": inference.cluster_names,
            "cluster_counts": inference.clusters,
        },
        "endogenous": result.recipe.endogenous,
        "instruments": result.recipe.instruments.names if result.recipe.instruments else [],
        **_first_stage_as_json(inference.first_stage if inference else None, level),
        "fits": fits,
        "tests": list(map(asdict, tests.made)),
        "scores": list(map(asdict, result.scores)),
        "mean_pinball": mean_pinballs(result.scores),
    }


def _first_stage_as_json(stage: FirstStage | None, level: float) -> Json:
    def test(found: Statistic | None) -> Json | None:
        return {**asdict(found), "p_value": found.p_value} if found else None

    if stage is None:
        return {"first_stage": None, "overidentification": None}
    equations = {}
    for one, table in zip(stage.equations, first_stage_table(stage, level), strict=True):
        entry: Json = {
            name: {term: finite_or_none(x) for term, x in zip(stage.terms, values, strict=True)}
            for name, values in zip(["coef", *COLUMNS[1:]], table.T.tolist(), strict=True)
        }
        tests = {name: test(getattr(one, name)) for name in ("f", "robust_f", "conditional_f")}
        equations[one.endogenous] = entry | {"partial_r2": one.partial_r2} | tests
    return {"first_stage": equations, "overidentification": test(stage.overidentification)}


def show_scores(result: AnyResult, evaluations: list[Evaluation], json: bool) -> None:
    labelled = [(_label_of(result, found.group), found) for found in evaluations]
    titles = list(labelled[0][0])
    if json:
        content = [
            ({"group": label} if label else {}) | _scores_as_json(found)
            for label, found in labelled
        ]
        print_json(content if titles else content[0])
        return
    rows = [(list(map(str, label.values())), found) for label, found in labelled]
    scores = [(cells, score) for cells, found in rows for score in _shown(result, found)]
    sections = [score_section(titles, scores)]
    if intervals := [(cells, found.interval) for cells, found in rows if found.interval]:
        sections.append(interval_section(titles, intervals))
    print_sections(sections)


def _shown(result: AnyResult, found: Evaluation) -> list[Score]:
    if isinstance(result, Result):
        return cleaned_scores(result, found.scores)
    if found.group is None:
        return found.scores
    return cleaned_scores(result.results[found.group], found.scores)


def _scores_as_json(found: Evaluation) -> Json:
    interval = asdict(found.interval) if found.interval and found.interval.rows else None
    scores, mean = list(map(asdict, found.scores)), mean_pinballs(found.scores).get("data")
    return {"scores": scores, "mean_pinball": mean, "interval": interval}


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None


def print_json(content: object) -> None:
    print(json_text.dumps(content, indent=2))


def print_sections(sections: list[Section]) -> None:
    """The remarks name each option by its flag."""
    show(
        [
            replace(one, lines=[*map(with_flags, one.lines)], notes=[*map(with_flags, one.notes)])
            for one in sections
        ]
    )
