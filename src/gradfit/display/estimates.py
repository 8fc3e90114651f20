"""A frame of combinations or effects as a table."""

import pandas as pd

from gradfit.display.columns import Estimate, without_rounding
from gradfit.display.sections import Section, estimate_titles, number, p_value
from gradfit.display.zeros import rounded_terms
from gradfit.inference.coefficients import COLUMNS
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result


def estimate_section(
    title: str, result: AnyResult, frame: pd.DataFrame, level: float, notes: list[str]
) -> Section:
    """The columns that say what a row is about come first, unless they are empty."""
    labels = frame.drop(columns=list(COLUMNS)).dropna(axis="columns", how="all")
    limits = rounded_terms([result] if isinstance(result, Result) else result.results.values())
    computed = zip(frame["term"], frame[list(COLUMNS)].to_numpy().tolist(), strict=True)
    estimates = (without_rounding(Estimate(*row), limits.get(term, 0.0)) for term, row in computed)
    rows = [
        [
            *map(_label, about),
            number(value),
            number(error),
            number(t, 4),
            p_value(p),
            *map(number, ends),
        ]
        for about, (value, error, t, p, *ends) in zip(
            labels.itertuples(index=False), estimates, strict=True
        )
    ]
    return Section(title, [], [*labels, *estimate_titles(level)], rows, labels.shape[1], notes)


def _label(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.12g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
