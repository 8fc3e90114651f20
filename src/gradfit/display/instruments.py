"""What a summary says of instruments: which they are, their first stage, and their tests."""

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.display.remarks import named
from gradfit.display.sections import Section, number
from gradfit.inference.first_stage import FirstStage
from gradfit.results.result import Result

# Without `detail`, the coefficients of more instruments than this are not listed.
MAX_LISTED = 20


def instrument_lines(recipe: Recipe) -> list[str]:
    if not recipe.instruments:
        return []
    endogenous = named((term.text for term in recipe.terms[len(recipe.controls) :]), ", ")
    instruments = named((term.text for term in recipe.instruments.terms), ", ")
    return [f"Endogenous: {endogenous}. Instruments: {instruments}."]


def first_stage_sections(result: Result, detail: bool) -> list[Section]:
    """Give each endogenous column a column, with the instruments' coefficients and their tests."""
    if not (result.recipe.instruments and (stage := stage_of(result))):
        return []
    rows, count = [], result.recipe.instruments.width
    notes = ["Standard errors are in parentheses. The controls' coefficients are in first_stage()."]
    if count > MAX_LISTED and not detail:
        count, notes = 0, ["The coefficients are in first_stage(), and can be seen with detail."]
    for j in range(len(stage.terms) - count, len(stage.terms)):
        errors = [one.std_errors[j] for one in stage.equations]
        rows.append([stage.terms[j], *(number(one.estimates[j]) for one in stage.equations)])
        if not np.isnan(errors).all():
            rows.append(["", *(f"({number(error)})" * (not np.isnan(error)) for error in errors)])
    rows += [[name, *values] for name, values in _facts(stage).items()]
    if test := stage.overidentification:
        notes.append(
            f"Test of over-identification: {test.name} χ²({test.df[0]}) = {number(test.value, 5)}, "
            f"p = {test.p_value:.4g}. A small p speaks against the instruments."
        )
    header = ["instrument", *(one.endogenous for one in stage.equations)]
    return [Section("First stage", [], header, rows, notes=notes)]


def group_first_stages(by: str, results: list[tuple[str, Result]], each: bool) -> list[Section]:
    """Give each endogenous column of each group a row, if `each`."""
    stages = [(name, stage) for name, result in results if (stage := stage_of(result))]
    if not stages:
        return []
    notes = ["Each group's first stage is in first_stage(), and its tests in instrument_tests()."]
    entries = []
    for name, stage in stages if each else ():
        facts = _facts(stage)
        if test := stage.overidentification:
            facts |= {test.name: [number(test.value, 5)], "p-value": [f"{test.p_value:.4g}"]}
        for k, one in enumerate(stage.equations):
            cells = {title: values[k] for title, values in facts.items() if k < len(values)}
            entries.append(([name, one.endogenous], cells))
    titles = list(dict.fromkeys(title for _, cells in entries for title in cells))
    rows = [[*names, *(cells.get(title, "") for title in titles)] for names, cells in entries]
    return [Section("First stage", [], [by, "endogenous", *titles], rows, 2, notes)]


def stage_of(result: Result) -> FirstStage | None:
    return result.inference.first_stage if result.inference else None


def _facts(stage: FirstStage) -> dict[str, list[str]]:
    """Return each statistic's cell for each endogenous column."""
    facts = {"partial R²": [f"{one.partial_r2:.4f}" for one in stage.equations]}
    for k, one in enumerate(stage.equations):
        for test in one.tests:
            facts.setdefault(test.name, [""] * len(stage.equations))[k] = number(test.value, 5)
    return facts
