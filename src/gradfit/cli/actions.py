"""What each command does."""

import glob
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

lazy import numpy as np

from gradfit.cli.flags import with_flags
from gradfit.cli.view import View, print_json, print_sections, show_scores
from gradfit.errors import OptionError
from gradfit.options import PredictionOptions, Spec
from gradfit.options.spec import Method
from gradfit.runtime.files import expanded, refuse_overwriting, replacing
from gradfit.runtime.progress import Stages
from gradfit.text import printable
lazy from gradfit.api import compare as comparison
lazy from gradfit.api.fit import fit_table
lazy from gradfit.api.load import load
lazy from gradfit.api.model import Model
lazy from gradfit.api.request import open_request
lazy from gradfit.cli import compiling
lazy from gradfit.display.lesson import INCHES
lazy from gradfit.display.page import image_of
lazy from gradfit.results.predicted_file import PredictedFile
lazy from gradfit.solvers import small
lazy from gradfit.tables.files import writing
lazy from gradfit.tables.files.paths import paths_of


def fit(
    file: str,
    target: str,
    save: Path | None = None,
    report: Path | None = None,
    **options: Any,
) -> None:
    view = View.taken_from(options)
    refuse_unsafe_outputs([file], save, report, view.table, view.fixed_effects)
    spec = Spec.of(**options, trace=bool(report))  # Only the report shows the history.
    with Stages() as progress:
        progress.stage(f"Reading {'standard input' if file == '-' else file}")
        request = open_request(file, target, spec)
        n = request.header.n
        progress.stage(f"Fitting {n:,} rows" if n else f"Fitting {file} in blocks")
        progress.watch_compiler()
        is_exact = spec.model.quantile is not None and spec.method is Method.DIRECT
        if is_exact and not (n and n <= small.MAX_ROWS):
            progress.enter_context(compiling.sharing_a_first_fit(spec.run.n_jobs))
        model = fit_table(request.with_time() if report else request, always_score=bool(report))
        # Neither file is replaced until both are ready.
        with ExitStack() as outputs:
            if report:
                progress.stage(f"Writing {report}")
                model.report(outputs.enter_context(replacing(report)))
            if save:
                model.save(outputs.enter_context(replacing(save)))
    view.show({"": model})


def predict(
    model: Path,
    file: str,
    unseen: str | None = None,
    original_scale: bool = PredictionOptions.original_scale,
    json: bool = False,
    rearrange: bool = PredictionOptions.rearrange,
    interval: float | None = None,
    kind: str | None = None,
    output: Path | None = None,
    **reading: Any,
) -> None:
    if kind and interval is None:
        raise OptionError("--kind goes with --interval, such as --interval 0.95.")
    refuse_unsafe_outputs([file, model], output)
    if output:
        writing.check_format(output)
    predictor = load(model).predictor_for(original_scale)
    with Stages() as progress:
        progress.stage(f"Reading {file}")
        predicted = predictor.predicted_file(
            file, interval, kind or "prediction", rearrange, unseen, reading
        )
        header, names = predicted.rows.header, predicted.names
        kept: list[Any] = [np.empty((0, len(names)))]
        predicted.kept = kept if json else None
        if output:
            progress.stage(f"Writing {output}")
            predicted.write(output)
        elif json:
            deque(predicted.blocks(predictor.recipe.inputs), maxlen=0)
        else:
            progress.stage("")
            writing.write_delimited(header, names, predicted.blocks(header.names), sys.stdout)
    if json:
        columns = (
            [None if value != value else value for value in column]
            for column in np.concatenate(kept).T.tolist()
        )
        print_json({"rows": predicted.count, "predictions": dict(zip(names, columns, strict=True))})
    _say(predicted.rows.header.notes)
    if predicted.empty:
        cause = _cause_of_empty(predicted)
        print(
            f"{predicted.empty:,} of {predicted.count:,} rows have no prediction, for {cause}.",
            file=sys.stderr,
        )
    if predicted.partial:
        print(f"{predicted.partial:,} rows have a prediction but no interval.", file=sys.stderr)


def _say(notes: Sequence[str]) -> None:
    for note in notes:
        print(printable(with_flags(note)), file=sys.stderr)


def _cause_of_empty(predicted: PredictedFile) -> str:
    if predicted.empty == predicted.not_data:
        return "not being data"
    unseen = predicted.rows.unseen
    is_unseen = unseen.groups.rows or (unseen.levels.rows and unseen.policy == "empty")
    cause = "a missing value or an unseen level" if is_unseen else "a missing value"
    return f"{cause}, or for not being data" if predicted.not_data else cause


def evaluate(
    model: Path,
    file: str,
    unseen: str | None = None,
    original_scale: bool = PredictionOptions.original_scale,
    json: bool = False,
    by_group: bool = False,
    interval: float | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    **reading: Any,
) -> None:
    if isinstance(loaded := load(model), Model) and by_group:
        raise OptionError(f"--by-group needs a model from 'gradfit fit --by', and {model} is not.")
    with Stages() as progress:
        progress.stage(f"Reading {file}")
        predictor = loaded.predictor_for(original_scale)
        beside = {"weights": weights, "frequencies": frequencies}
        found = predictor.evaluate(file, beside, unseen, reading, interval, by_group)
    show_scores(loaded.result, found, json)
    _say(found[0].notes)


def export(model: Path, table: str, output: Path | None = None, **options: Any) -> None:
    refuse_unsafe_outputs([model], output)
    # A level may hold a line break, which must not become the system's.
    query = f"{load(model).to_sql(table, **options)};\n".encode()
    if output:
        with replacing(output) as draft:
            draft.write_bytes(query)
    else:
        sys.stdout.buffer.write(query)


def summary(models: Sequence[Path], **options: Any) -> None:
    view = View.taken_from(options)
    # The shells of Windows leave globs to the program.
    found = (paths_of(path) if glob.has_magic(str(path)) else [path] for path in models)
    models = list(chain.from_iterable(found))
    refuse_unsafe_outputs(models, view.table, view.fixed_effects)
    names = [path.stem for path in models]
    if len(set(names)) < len(names):
        names = [f"{path} ({k})" for k, path in enumerate(models, 1)]
    view.show(dict(zip(names, map(load, models), strict=True)))


def compare(
    file: str,
    target: str,
    json: bool = False,
    plot: Path | None = None,
    report: Path | None = None,
    **options: Any,
) -> None:
    refuse_unsafe_outputs([file], plot, report)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OptionError(f"The plot must be a .png, .svg or .pdf file, not {plot}.")
    with Stages() as progress:
        progress.stage("Running the descents")
        progress.watch_compiler()
        result = comparison.compare(file, target, **options)
        if report:
            progress.stage(f"Writing {report}")
            result.report(report)
        if plot:
            with replacing(plot) as draft:
                draft.write_bytes(image_of(result.plot, plot.suffix[1:].lower(), INCHES))
    if json:
        print_json({"optimum": result.optimum, "runs": list(map(asdict, result.runs))})
    else:
        print_sections(result.sections)


def refuse_unsafe_outputs(inputs: Sequence[str | Path], *given: Path | None) -> None:
    """Check before any work that each output has its folder, and is no input or other output."""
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
