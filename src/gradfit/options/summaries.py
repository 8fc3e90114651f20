"""The options of a summary, and of the table that it exports."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gradfit.errors import OptionError
from gradfit.options import values
from gradfit.options.declaration import Section, Values, option
from gradfit.options.sections import Names

STARS = (0.1, 0.05, 0.01)
STATISTICS = (
    "n", "r2", "adjusted_r2", "within_r2", "loss", "clusters", "levels", "first_stage_f",
    "overidentification",
)  # fmt: skip


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _pairs(flag: str, example: str, texts: Sequence[str]) -> dict[str, str]:
    """Split each text at its first = outside brackets, since a term may have one inside."""
    pairs = {}
    for text in texts:
        depth = 0
        for k, sign in enumerate(text):
            depth += (sign in "([") - (sign in ")]")
            if sign == "=" and k and depth <= 0:
                pairs[text[:k].strip()] = text[k + 1 :].strip()
                break
        else:
            raise OptionError(f"{flag} takes a name and a text, such as {example}, not {text!r}.")
    return pairs


def _labels_in(texts: Sequence[str]) -> dict[str, str] | bool:
    return list(texts) != ["none"] and _pairs("--labels", "'age=Age in years'", texts)


def _rows_in(texts: Sequence[str]) -> dict[str, list[str]]:
    pairs = _pairs("--extra-rows", "Controls=No,Yes", texts)
    return {title: [cell.strip() for cell in cells.split(",")] for title, cells in pairs.items()}


def _are_labels(value: Any) -> bool:
    return value is False or (
        isinstance(value, Mapping) and all(map(_is_text, [*value, *value.values()]))
    )


def _are_stars(value: Any) -> bool:
    edges = [] if value is False else _as_list(value)
    return all(values.is_number(p) and 0 < p < 1 for p in edges) and len({*edges}) == len(edges)


def _are_rows(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        _is_text(title) and title and isinstance(cells, list | tuple)
        for title, cells in value.items()
    )


_TEXT = Values("a text", _is_text, "TEXT")
_LABELS = Values("a dictionary of texts, or False", _are_labels, "NAME=TEXT", _labels_in, True)
_STARS = Values(
    "a list of different p-values, each above 0 and below 1, or False",
    _are_stars,
    "LEVELS|none",
    lambda text: text != "none" and values.numbers_in(text),
)
_STATISTICS = Values(
    f"a list of any of {values.either(STATISTICS)}",
    lambda names: all(values.is_among(name, STATISTICS) for name in _as_list(names)),
    "NAMES|none",
    lambda text: [name.strip() for name in text.split(",") if text != "none"],
)
_NOTES = Values(
    "a text or a list of texts",
    lambda notes: all(map(_is_text, _as_list(notes))),
    "TEXT",
    list,
    True,
)
_ROWS = Values("a dictionary of lists", _are_rows, "TITLE=CELLS", _rows_in, True)
_KEY = Values(
    "letters, digits and any of : . _ - /, such as 'tab:main'",
    lambda key: _is_text(key) and re.fullmatch(r"[A-Za-z0-9:._/-]+", key),
    "KEY",
)


@dataclass(frozen=True, eq=False)
class SummaryOptions(Section):
    """Summaries and tables."""

    level: float = option(
        0.95,
        Values("above 0 and below 1", values.checked_level, "SHARE", float),
        "The level of the confidence intervals.",
    )
    detail: bool = option(False, values.TRUTH, "Give each fit a full table.")
    terms: Names = option(
        None, values.TERMS, "Show only these terms. A category's name stands for its levels."
    )
    digits: int | None = option(
        None,
        replace(
            values.count(0, 15), accepts=lambda n: type(n) is not bool and values.is_whole(n, 0, 15)
        ),
        "The decimals of the estimates and their errors. Unless given, a summary has six and four "
        "significant digits, and an exported table shows two digits of each error.",
    )
    labels: Mapping[str, str] | bool | None = option(
        None,
        _LABELS,
        "What to call a column, a term or a model. An exported table also takes labels from a "
        "file that has them, unless this is none.",
        python="False stands for none.",
    )
    stars: float | Sequence[float] | None = option(
        None,
        _STARS,
        "The p-values below which an estimate gains a star. Unless given they are 0.1,0.05,0.01.",
    )
    under: str | None = option(
        None,
        values.one_of("se", "t", "p", "ci", "none"),
        "What stands under each estimate: its standard error, t statistic, p-value or confidence "
        "interval. Unless given it is the error, and a lone fit has them all in columns.",
    )
    statistics: Names = option(
        None,
        _STATISTICS,
        f"The statistics at the foot of the table, from {', '.join(STATISTICS)}.",
    )
    extra_rows: Mapping[str, Sequence[object]] | None = option(
        None, _ROWS, "Rows to add to an exported table, with a cell for each fit."
    )
    notes: Names = option(None, _NOTES, "Notes to add under an exported table.")
    caption: str | None = option(None, _TEXT, "The caption of an exported table.")
    latex_label: str | None = option(None, _KEY, "The key by which LaTeX refers to the table.")

    @cached_property
    def given_labels(self) -> Mapping[str, str]:
        return self.labels if isinstance(self.labels, Mapping) else {}

    @cached_property
    def thresholds(self) -> list[float]:
        """The p-values for one star, for two, and so on."""
        edges = STARS if self.stars is None else self.stars or []
        return sorted(_as_list(edges), reverse=True)

    @property
    def own_notes(self) -> list[str]:
        return _as_list(self.notes or [])

    def statistics_or(self, usual: Sequence[str]) -> list[str]:
        return _as_list(usual if self.statistics is None else self.statistics)
