"""What each command does."""

import json as json_text
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradfit.cli.progress import Progress
from gradfit.errors import OptionError
from gradfit.files import expanded, refuse_overwriting, replacing
from gradfit.text import printable

if TYPE_CHECKING:
    from gradfit.model import Model

# A file of this many bytes takes long enough to read that Numba may as well load meanwhile.
LARGE_FILE = 10_000_000


def fit(
    file: str,
    target: str,
    json: bool,
    save: Path | None = None,
    report: Path | None = None,
    **options: Any,
) -> None:
    _refuse_unsafe_outputs([file], save, report)
    _split(options, quantile=float, start=float)
    if "learning_rate" in options:
        options["learning_rate"] = _parsed("learning_rate", options["learning_rate"], _rate)
    with Progress() as progress:
        progress.stage(f"Reading {'standard input' if file == '-' else file}")
        from gradfit.request import open_for_fit

        if file == "-" or not Path(file).is_file() or Path(file).stat().st_size > LARGE_FILE:
            threading.Thread(target=import_module, args=["numba"], daemon=True).start()
        table, choices, checked = open_for_fit(file, target, options)
        progress.stage(f"Fitting {table.n:,} rows")
        from gradfit.training import fit_table

        progress.watch_compiler()
        model = fit_table(table, choices, checked, always_score=bool(report))
        # Neither file is replaced until both are ready.
        with ExitStack() as outputs:
            if report:
                progress.stage(f"Writing {report}")
                model.report(outputs.enter_context(replacing(report)))
            if save:
                model.save(outputs.enter_context(replacing(save)))
    _print_model(model, json)


def predict(
    model: Path, file: str, unseen: str, json: bool, output: Path | None = None, **reading: Any
) -> None:
    from gradfit.model import load
    from gradfit.tables import writing

    _refuse_unsafe_outputs([file, model], output)
    if output:
        writing.check_format(output)
    loaded = load(model)
    names = loaded.prediction_names
    with Progress() as progress:
        progress.stage(f"Reading {file}")
        table = loaded._open(file, **reading)
        values = loaded._predict_table(table, unseen)
        if output:
            progress.stage(f"Writing {output}")
            with replacing(output) as draft:
                writing.write_predictions(table, names, values, draft, output.name)
    if json:
        columns = (
            [None if value != value else value for value in column] for column in values.T.tolist()
        )
        _print_json({"rows": table.n, "predictions": dict(zip(names, columns, strict=True))})
    elif not output:
        writing.write_delimited(table, names, values, sys.stdout, *writing.style_of(table))
    for note in table.notes:
        print(printable(note), file=sys.stderr)
    if empty := int((values[:, 0] != values[:, 0]).sum()):
        cause = "a missing value" + " or an unseen level" * (unseen == "empty")
        print(f"{empty:,} of {table.n:,} rows have no prediction, for {cause}.", file=sys.stderr)


def summary(model: Path, json: bool) -> None:
    from gradfit.model import load

    _print_model(load(model), json)


def compare(file: str, target: str, json: bool, plot: Path | None = None, **options: Any) -> None:
    _refuse_unsafe_outputs([file], plot)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OptionError(f"The plot must be a .png, .svg or .pdf file, not {plot}.")
    _split(options, quantile=float, solver=str, learning_rate=_rate, max_iter=int, batch_size=int)
    with Progress() as progress:
        progress.stage("Running the descents")
        from gradfit import comparison
        from gradfit.display.summary import describe_runs

        progress.watch_compiler()
        result = comparison.compare(file, target, **options)
        if plot:
            from gradfit.display.report import picture

            with replacing(plot) as draft:
                draft.write_bytes(picture(result.plot, plot.suffix[1:].lower(), (8, 5.5)))
    if json:
        _print_json({"optimum": result.optimum, "runs": list(map(asdict, result.runs))})
    else:
        _print_sections(describe_runs(result))


def _rate(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _parsed(name: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text.strip())
    except ValueError:
        wanted = "whole numbers" if parse is int else "numbers"
        raise OptionError(f"--{name.replace('_', '-')} takes {wanted}, not {text!r}.") from None


def _split(options: dict[str, Any], **parsers: Callable[[str], Any]) -> None:
    """Turn lists that were typed with commas into lists of values."""
    for name in options.keys() & parsers.keys():
        options[name] = [_parsed(name, text, parsers[name]) for text in options[name].split(",")]


def _refuse_unsafe_outputs(inputs: list[Any], *given: Path | None) -> None:
    """Before any work: an output needs its folder, and must be no input and no other output."""
    from gradfit.tables.sources import paths_of

    outputs = [expanded(path) for path in given if path]
    sources = [path for name in inputs if name != "-" for path in paths_of(name)] if outputs else []
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise OptionError(f"{outputs[0]} is named for two outputs.")
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise OptionError(
                f"{path} cannot be written: "
                + ("it is a folder." if path.is_dir() else f"there is no folder {path.parent}.")
            )
        refuse_overwriting(path, sources + [Path("/dev/stdin")] * ("-" in inputs))


def _print_model(model: "Model", json: bool) -> None:
    record = model._record
    if not json:
        from gradfit.display.summary import describe

        _print_sections(describe(record))
        return
    redundant = set(record.redundant)
    fits = [
        {
            **{
                name: getattr(fit, name)
                for name in ("quantile", "loss", "converged", "gap", "n_iter")
            },
            "coef": ({"Intercept": fit.intercept} if record.recipe.intercept else {})
            | {
                term: value
                for term, value in zip(record.terms, fit.coef, strict=True)
                if term not in redundant
            },
        }
        for fit in record.fits
    ]
    scores = list(map(asdict, record.scores))
    _print_json(
        {
            "target": record.target,
            **asdict(record.data),
            "redundant": record.redundant,
            "fits": fits,
            "scores": scores,
        }
    )


def _print_json(content: Any) -> None:
    print(json_text.dumps(content, indent=2))


def _print_sections(sections: Any) -> None:
    from rich.console import Console

    from gradfit.display.summary import show

    show(sections, Console())
