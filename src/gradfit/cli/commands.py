"""The commands, their options and their help. `actions` does the work."""

import signal
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gradfit.cli.help import Command, heading
from gradfit.cli.parameters import compared, declared, flag, output
from gradfit.options import (
    ErrorOptions,
    ModelOptions,
    PenaltyOptions,
    PredictionOptions,
    QueryOptions,
    ReadingOptions,
    RunOptions,
    SolverOptions,
    SummaryOptions,
    TableOptions,
)
from gradfit.version import __version__
lazy from gradfit.cli import actions, compiling, estimates

_JSON = flag("--json", "Print JSON in place of tables.")
_TABLE = output(
    "--table", help="Write the coefficients to a .tex, .md, .html, .docx, .xlsx or .csv file."
)
_FIXED_EFFECTS = output(
    "--fixed-effects", help="Write the fixed effects to a .csv, .tsv or .parquet file."
)
_TEST = click.option(
    "--test",
    metavar="TEXT",
    multiple=True,
    help="Test a restriction, such as 'age = 0' or a category's name. It may be repeated.",
)
_EQUAL_SLOPES = flag("--equal-slopes", "Test that the quantiles have the same slopes.")
_COMMON = "features drop categorical curves where by holdout"
_OUTPUT_HELP = "A CSV, TSV or Parquet file to write, in place of the table."
# A model remembers how its columns are spelt.
_READING_NEW_ROWS = declared(ReadingOptions, without="verbatim any_case")


def _typed(parameters: dict[str, Any]) -> dict[str, Any]:
    """Keep the parameters that the user typed. The others take their defaults further down."""
    source = click.get_current_context().get_parameter_source
    return {
        name: value
        for name, value in parameters.items()
        if source(name) is ParameterSource.COMMANDLINE
    }


class _Commands(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which a shell takes for a failure.
            ctx.exit(128 + signal.SIGINT)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="gradfit %(version)s", help="Print the version.")
def app() -> None:
    """Exact quantile regression and least squares, on your files as they are.

    \b
    Examples:
      gradfit fit homes.csv price --quantile 0.1,0.5,0.9 --holdout 0.2 --save model.json
      gradfit predict model.json new.csv --output priced.csv
      gradfit compare homes.csv price
    """


@app.command()
@click.argument("file")
@click.argument("target")
@heading("Common options")
@declared(ModelOptions, only="quantile")
@declared(TableOptions, only=_COMMON)
@output("--save", help="Save the model as JSON.")
@output("--report", help="Write a self-contained HTML report.")
@declared(SummaryOptions, only="detail")
@_JSON
@heading("Rows and missing values")
@declared(TableOptions, without=f"{_COMMON} cluster")
@heading("Reading the file")
@declared(ReadingOptions)
@heading("Standard errors and tests")
@declared(TableOptions, only="cluster")
@declared(ErrorOptions)
@_TEST
@_EQUAL_SLOPES
@heading("The table of coefficients")
@_TABLE
@_FIXED_EFFECTS
@declared(SummaryOptions, without="detail")
@heading("Penalties")
@declared(PenaltyOptions)
@heading("Other losses")
@declared(ModelOptions, without="quantile")
@heading("Gradient descent")
@declared(SolverOptions)
@heading("Where and how it runs")
@declared(RunOptions)
def fit(**parameters: Any) -> None:
    """Fit a model to a file, and print its summary.

    {file}

    TARGET is the column to explain, or a formula such as 'log(wage) ~ age + region'.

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
    actions.fit(**_typed(parameters))


@app.command()
@click.argument("model", type=Path)
@click.argument("file")
@output("-o", "--output", help="A CSV, TSV or Parquet file to write, in place of standard output.")
@click.option(
    "--interval", type=float, metavar="SHARE", help="Add an interval at this level, such as 0.9."
)
@declared(PredictionOptions)
@_JSON
@heading("Reading the file")
@_READING_NEW_ROWS
def predict(**parameters: Any) -> None:
    """Add a saved model's predictions to the columns of a file.

    {file}

    MODEL is a file from 'gradfit fit --save'.

    Every row is kept, in order. A row that lacks a value gets an empty prediction, unless the
    model was fitted with --missing fill, which is the default without a formula.

    \b
    Examples:
      gradfit predict model.json new.csv --output priced.csv
      gradfit predict model.json new.csv --interval 0.9
      gradfit predict model.json - --unseen empty < new.csv
    """
    actions.predict(**_typed(parameters))


@app.command()
@click.argument("model", type=Path)
@click.argument("file")
@click.option(
    "--interval",
    type=float,
    metavar="SHARE",
    help="Also score the prediction intervals at this level, such as 0.9.",
)
@flag("--by-group", "Score each group of a model from --by.")
@declared(TableOptions, only="weights frequencies")
@declared(PredictionOptions, only="unseen original_scale")
@_JSON
@heading("Reading the file")
@_READING_NEW_ROWS
def evaluate(**parameters: Any) -> None:
    """Score a saved model on the rows of a file.

    {file}

    MODEL is a file from 'gradfit fit --save'.

    \b
    Examples:
      gradfit evaluate model.json new.csv --interval 0.9
    """
    actions.evaluate(**_typed(parameters))


@app.command()
@click.argument("model", type=Path)
@click.argument("table")
@declared(QueryOptions)
@output("-o", "--output", help="A file to write, in place of standard output.")
@declared(PredictionOptions, without="kind")
def export(**parameters: Any) -> None:
    """Write a saved model as a query in SQL.

    The query adds the model's predictions to the columns of a table.

    MODEL is a file from 'gradfit fit --save'. TABLE is the name of a table or a view, just as it
    is, with no quotes of SQL's.

    A row that would be an error in 'gradfit predict' gets NULL.

    \b
    Examples:
      gradfit export model.json homes --dialect postgres --schema sales --output priced.sql
    """
    actions.export(**_typed(parameters))


@app.command()
@click.argument("models", type=Path, metavar="MODEL...", nargs=-1, required=True)
@_TABLE
@_FIXED_EFFECTS
@_JSON
@declared(SummaryOptions)
@_TEST
@_EQUAL_SLOPES
def summary(**parameters: Any) -> None:
    """Summarise a saved model, or several side by side.

    \b
    Examples:
      gradfit summary model.json --test 'age = 0'
      gradfit summary mean.json median.json --table table.tex
    """
    actions.summary(**_typed(parameters))


# A combination may start with a minus, so this command has no option of one letter.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("model", type=Path)
@click.argument("combinations", metavar="COMBINATION...", nargs=-1, required=True)
@declared(SummaryOptions, only="level")
@output("--output", help=_OUTPUT_HELP)
@_JSON
def estimate(**parameters: Any) -> None:
    """Estimate combinations of a saved model's terms.

    MODEL is a file from 'gradfit fit --save'. A COMBINATION has terms as the summary names them,
    numbers, + - * / **, brackets, exp, log and sqrt. Put each in quotes.

    \b
    Examples:
      gradfit estimate model.json 'area@0.9 - area@0.1'
      gradfit estimate model.json '-age / (2 * I(age**2))' --json
    """
    estimates.estimate(**_typed(parameters))


@app.command()
@click.argument("model", type=Path)
@click.argument("file", required=False)
@click.option(
    "--columns",
    metavar="NAMES",
    multiple=True,
    help="Only these columns' effects, or the prediction. It may be repeated.",
)
@click.option(
    "--at",
    metavar="NAME=VALUES",
    multiple=True,
    help="Hold a column at each of these values, and add the prediction. It may be repeated.",
)
@declared(SummaryOptions, only="level")
@declared(PredictionOptions, only="original_scale")
@declared(TableOptions, only="weights")
@output("-o", "--output", help=_OUTPUT_HELP)
@_JSON
@heading("Reading the file")
@_READING_NEW_ROWS
def effects(**parameters: Any) -> None:
    """Print a saved model's average marginal effects.

    MODEL is a file from 'gradfit fit --save'. FILE has the rows to average over, and of the
    training table only the fitted rows count. The default effects need no FILE, and nor does
    anything that --at settles.

    \b
    Examples:
      gradfit effects model.json
      gradfit effects model.json --columns age --at age=10,30,50
      gradfit effects model.json homes.csv --at district=North,West --original-scale
    """
    estimates.effects(**_typed(parameters))


@app.command()
@click.argument("file")
@click.argument("target")
@heading("The runs")
@compared("solver", "The solvers to run.")
@compared("learning_rate", "The learning rates to try.")
@compared("max_iter", "The numbers of epochs to try.")
@compared("batch_size", "The mini-batch sizes to try.")
@compared("momentum", "The momenta to try, at each numeric rate.")
@compared("schedule", "The schedules to try at each numeric rate: constant, invscaling or cosine.")
@heading("Output")
@output("--report", help="Write the curves, the paths and the table as one HTML page.")
@output("--plot", help="Draw the curves into a PNG, SVG or PDF file.")
@_JSON
@heading("The loss and its penalty")
@declared(ModelOptions)
@declared(PenaltyOptions, only="alpha l1_ratio positive penalty_weights")
@heading("Rows and columns")
@declared(TableOptions, without="by cluster calibrate")
@heading("Reading the file")
@declared(ReadingOptions)
@heading("Where and how it runs")
@declared(SolverOptions, only="tol standardize")
@declared(RunOptions, without="verbose")
def compare(**parameters: Any) -> None:
    """Run a grid of descents beside the exact optimum.

    {file}

    TARGET is the column to explain, or a formula such as 'log(wage) ~ age + region'.

    Lists are separated by commas. A seeded 20% of the rows is held out, unless --holdout says.

    \b
    Examples:
      gradfit compare homes.csv price --report lesson.html
      gradfit compare homes.csv price --solver minibatch --learning-rate 0.05 --batch-size 16,64
      gradfit compare homes.csv price --learning-rate 0.01 --momentum 0,0.9 --plot curves.png
    """
    actions.compare(**_typed(parameters))


@app.command("compile")
@click.option("--n-jobs", type=click.IntRange(1), metavar="N", help="Use at most this many cores.")
def compile_(n_jobs: int | None) -> None:
    """Compile every kernel now, so that no fit has to wait.

    Run it once after installing, such as while an image is built. The code is kept beside the
    package, or in the folder that NUMBA_CACHE_DIR names, and suits one model of processor.

    \b
    Examples:
      gradfit compile
    """
    compiling.compile_all(n_jobs)
