"""A frame of combinations or effects as a table."""

import pandas as pd

from gradfit.display.coefficients import p_value
from gradfit.display.sections import Section, number
from gradfit.inference.coefficients import COLUMNS


def estimate_section(title: str, frame: pd.DataFrame, level: float, notes: list[str]) -> Section:
    """The columns that say what a row is about come first, unless they are empty."""
    labels = frame.drop(columns=list(COLUMNS)).dropna(axis="columns", how="all")
    percent = f"{100 * level:g}%"
    header = ["estimate", "std. error", "t", "p-value", f"{percent} low", f"{percent} high"]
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
            labels.itertuples(index=False), frame[list(COLUMNS)].to_numpy().tolist(), strict=True
        )
    ]
    return Section(title, [], [*labels, *header], rows, labels.shape[1], notes)


def _label(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.12g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
