"""The commands and their help. `actions` does the work."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from gradfit.cli import arguments as given
from gradfit.errors import GradfitError
from gradfit.runtime.files import standardise_output
from gradfit.text import printable
from gradfit.version import __version__
lazy from gradfit.cli import actions

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich takes longer to load than all the rest of the help.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _run(action: str, options: dict[str, Any]) -> None:
    getattr(actions, action)(
        **{name: value for name, value in options.items() if value is not None}
    )


def _version(wanted: bool) -> None:
    if wanted:
        print(f"gradfit {__version__}")
        raise typer.Exit


@app.callback()
def gradfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Exact quantile regression and least squares, on your files as they are.

    \b
    Examples:
      gradfit fit homes.csv price --quantile 0.1,0.5,0.9 --holdout 0.2 --save model.json
      gradfit predict model.json new.csv --output priced.csv
      gradfit compare homes.csv price
    """


@app.command()
def fit(
    file: given.File,
    target: given.Target,
    quantile: given.Quantile = None,
    by: given.By = None,
    holdout: given.Holdout = None,
    holdout_by: given.HoldoutBy = None,
    save: given.Save = None,
    report: given.Report = None,
    table: given.Table = None,
    json: given.Json = False,
    se: given.Errors = None,
    cluster: given.Cluster = None,
    se_bandwidth: given.ErrorBandwidth = None,
    draws: given.Draws = None,
    lags: given.Lags = None,
    level: given.Level = 0.95,
    detail: given.Detail = False,
    terms: given.Terms = None,
    digits: given.Digits = None,
    test: given.Test = None,
    equal_slopes: given.EqualSlopes = False,
    calibrate: given.Calibrate = None,
    alpha: given.Alpha = None,
    l1_ratio: given.L1Ratio = None,
    positive: given.Positive = False,
    penalty_weights: given.PenaltyWeights = None,
    cv: given.Folds = None,
    alphas: given.Alphas = None,
    alpha_min_ratio: given.AlphaMinRatio = None,
    one_se: given.OneSe = False,
    features: given.Features = None,
    drop: given.Drop = None,
    categorical: given.Categorical = None,
    where: given.Where = None,
    weights: given.Weights = None,
    na: given.Missing = None,
    sheet: given.Sheet = None,
    decimal: given.Decimal = None,
    date_order: given.DateOrder = None,
    first_year: given.FirstYear = None,
    encoding: given.Encoding = None,
    keep_totals: given.KeepTotals = False,
    verbatim: given.Verbatim = None,
    any_case: given.AnyCase = None,
    loss: given.Loss = None,
    threshold: given.Threshold = None,
    smoothing: given.Smoothing = None,
    bandwidth: given.Bandwidth = None,
    solver: given.Solver = None,
    learning_rate: given.LearningRate = None,
    max_iter: given.MaxIter = None,
    batch_size: given.BatchSize = None,
    tol: given.Tol = None,
    schedule: given.Schedule = None,
    momentum: given.Momentum = None,
    start: given.Start = None,
    early_stopping: given.EarlyStopping = None,
    verbose: given.Verbose = False,
    fit_intercept: given.FitIntercept = True,
    standardize: given.Standardize = True,
    random_state: given.RandomState = None,
    n_jobs: given.Jobs = None,
    memory: given.Memory = None,
    scheduler: given.Scheduler = None,
    device: given.Device = None,
) -> None:
    """Fit a model to a file, and print its summary.

    Put a glob or a formula in quotes. For several NAMES, use commas or repeat the option.

    \b
    Examples:
      gradfit fit homes.csv price
      gradfit fit homes.xlsx price --quantile 0.1,0.5,0.9 --holdout 0.2 --report report.html
      gradfit fit wages.dta 'log(wage) ~ poly(age, 2) + region' --cluster firm --save model.json
      gradfit fit homes.csv 'price ~ area + age' --by district --table districts.csv
      gradfit fit homes.csv price --alpha cv --one-se
      gradfit fit 'sales/*.parquet' units --categorical store --na -999 --json
    """
    _run("fit", locals())


@app.command()
def predict(
    model: given.ModelFile,
    file: given.File,
    output: given.Output = None,
    interval: given.Interval = None,
    kind: given.Kind = None,
    rearrange: given.Rearrange = True,
    unseen: given.Unseen = "error",
    json: given.Json = False,
    na: given.Missing = None,
    sheet: given.Sheet = None,
    decimal: given.Decimal = None,
    date_order: given.DateOrder = None,
    first_year: given.FirstYear = None,
    encoding: given.Encoding = None,
    keep_totals: given.KeepTotals = False,
    memory: given.Memory = None,
) -> None:
    """Add a saved model's predictions to the columns of a file.

    Every row is kept, in order. A row that lacks a value gets an empty prediction.

    \b
    Examples:
      gradfit predict model.json new.csv --output priced.csv
      gradfit predict model.json new.csv --interval 0.9
      gradfit predict model.json - --unseen empty < new.csv
    """
    _run("predict", locals())


@app.command()
def evaluate(
    model: given.ModelFile,
    file: given.File,
    interval: given.ScoredInterval = None,
    by_group: given.ByGroup = False,
    weights: given.Weights = None,
    unseen: given.Unseen = "error",
    json: given.Json = False,
    na: given.Missing = None,
    sheet: given.Sheet = None,
    decimal: given.Decimal = None,
    date_order: given.DateOrder = None,
    first_year: given.FirstYear = None,
    encoding: given.Encoding = None,
    keep_totals: given.KeepTotals = False,
    memory: given.Memory = None,
) -> None:
    """Score a saved model on the complete rows of a file.

    \b
    Examples:
      gradfit evaluate model.json new.csv --interval 0.9
    """
    _run("evaluate", locals())


@app.command()
def summary(
    models: given.ModelFiles,
    table: given.Table = None,
    json: given.Json = False,
    level: given.Level = 0.95,
    detail: given.Detail = False,
    terms: given.Terms = None,
    digits: given.Digits = None,
    test: given.Test = None,
    equal_slopes: given.EqualSlopes = False,
) -> None:
    """Print the summary of a saved model, or several models side by side.

    \b
    Examples:
      gradfit summary model.json --test 'age = 0'
      gradfit summary mean.json median.json --table table.tex
    """
    _run("summary", locals())


@app.command()
def compare(
    file: given.File,
    target: given.Target,
    solver: given.Solvers = None,
    learning_rate: given.LearningRates = None,
    max_iter: given.MaxIters = None,
    batch_size: given.BatchSizes = None,
    plot: given.Plot = None,
    json: given.Json = False,
    quantile: given.Quantile = None,
    holdout: given.Holdout = None,
    holdout_by: given.HoldoutBy = None,
    features: given.Features = None,
    drop: given.Drop = None,
    categorical: given.Categorical = None,
    where: given.Where = None,
    weights: given.Weights = None,
    na: given.Missing = None,
    sheet: given.Sheet = None,
    decimal: given.Decimal = None,
    date_order: given.DateOrder = None,
    first_year: given.FirstYear = None,
    encoding: given.Encoding = None,
    keep_totals: given.KeepTotals = False,
    verbatim: given.Verbatim = None,
    any_case: given.AnyCase = None,
    loss: given.Loss = None,
    threshold: given.Threshold = None,
    smoothing: given.Smoothing = None,
    bandwidth: given.Bandwidth = None,
    alpha: given.Alpha = None,
    l1_ratio: given.L1Ratio = None,
    positive: given.Positive = False,
    penalty_weights: given.PenaltyWeights = None,
    tol: given.Tol = None,
    schedule: given.Schedule = None,
    momentum: given.Momentum = None,
    fit_intercept: given.FitIntercept = True,
    standardize: given.Standardize = True,
    random_state: given.RandomState = None,
    n_jobs: given.Jobs = None,
    memory: given.Memory = None,
    scheduler: given.Scheduler = None,
    device: given.Device = None,
) -> None:
    """Run a grid of descents beside the exact optimum.

    Lists are separated by commas. A seeded 20% of the rows is held out, unless --holdout says.

    \b
    Examples:
      gradfit compare homes.csv price --plot curves.png
      gradfit compare homes.csv price --solver minibatch --learning-rate 0.05 --batch-size 16,64
    """
    _run("compare", locals())


def main() -> None:
    """Run a command, and leave without Python's teardown, which is a fifth of a short run."""
    gc.set_threshold(200_000)
    # Drafts and copies must still be removed.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    status = _status()
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
    except OSError as error:
        if not status and not isinstance(error, BrokenPipeError):  # `head` has seen enough.
            print(f"Error: The output cannot be written: {error.strerror}.", file=sys.stderr)
        status = status or 1
    sys.stderr.flush()
    os._exit(status)


def _status() -> int:
    def say(label: str, message: object) -> None:
        print(f"{label}: " + "\n".join(map(printable, str(message).splitlines())), file=sys.stderr)

    # The kernels have threads of their own, and starting BLAS's would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    warnings.showwarning = lambda message, *_, **__: say("Warning", message)
    standardise_output()
    try:
        # On Windows, Typer would expand every argument as a glob, even a quoted one or a formula.
        app(prog_name="gradfit", windows_expand_args=False)
    except SystemExit as request:
        return int(request.code or 0)
    except GradfitError as error:
        say("Error", error)
    except OSError as error:  # Files have their own messages, so this is standard output.
        say("Error", f"The output cannot be written: {error.strerror or error}.")
    except MemoryError:
        say("Error", "There is not enough memory. Use fewer rows, columns or levels.")
    return 1
