"""What `gradfit estimate` and `gradfit effects` do."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from gradfit.cli.actions import refuse_unsafe_outputs
from gradfit.cli.view import FRAME_FILES, finite_or_none, print_json, print_sections
from gradfit.errors import OptionError
from gradfit.options import SummaryOptions
from gradfit.runtime.progress import Stages
lazy from gradfit.api.load import load
lazy from gradfit.display.effects_file import write_effects
lazy from gradfit.display.estimates import estimate_section
lazy from gradfit.results.grouped_result import AnyResult


def estimate(
    model: Path,
    combinations: Sequence[str],
    level: float = SummaryOptions.level,
    json: bool = False,
    output: Path | None = None,
) -> None:
    _check_output([model], output)
    loaded = load(model)
    _show("Estimates", loaded.result, loaded.estimate(combinations, level), level, json, output)


def effects(
    model: Path,
    file: str | None = None,
    columns: Sequence[str] = (),
    at: Sequence[str] = (),
    level: float = SummaryOptions.level,
    json: bool = False,
    output: Path | None = None,
    **options: Any,
) -> None:
    _check_output([model, *([file] if file else [])], output)
    loaded, values = load(model), dict[str, list[str]]()
    for text in at:
        name, sign, listed = text.rpartition("=")
        if not (name and sign):
            raise OptionError(f"--at takes a column and values, such as age=30,50, not {text!r}.")
        values.setdefault(name.strip(), []).extend(_split(listed))
    names = [name for text in columns for name in _split(text)]
    with Stages() as progress:
        progress.stage(f"Reading {file}" if file else "")
        frame = loaded.effects(names or None, at=values, data=file, level=level, **options)
    _show("Effects", loaded.result, frame, level, json, output)


def _split(text: str) -> list[str]:
    """A name or a value that holds a comma is in double quotes, as in a CSV file."""
    return next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))


def _check_output(inputs: Sequence[str | Path], output: Path | None) -> None:
    if output and output.suffix.lower() not in FRAME_FILES:
        raise OptionError(f"The output must be a .csv, .tsv or .parquet file, not {output}.")
    refuse_unsafe_outputs(inputs, output)


def _show(
    title: str,
    result: AnyResult,
    frame: pd.DataFrame,
    level: float,
    json: bool,
    output: Path | None,
) -> None:
    rows = frame.attrs.get("rows")
    if output:
        write_effects(frame, output)
    if json:
        records = frame.to_dict("records")
        found = [{name: _as_json(value) for name, value in one.items()} for one in records]
        print_json({"level": level, **frame.attrs, title.lower(): found})
    elif not output:
        kind = "fitted rows" if frame.attrs.get("are_fitted") else "rows"
        notes = [f"Averages are over {rows:,} {kind}."] if rows else []
        print_sections([estimate_section(title, result, frame, level, notes)])


def _as_json(value: object) -> object:
    if isinstance(value, float):
        return finite_or_none(value)
    return value.isoformat() if isinstance(value, pd.Timestamp) else value
