"""The arguments and options of the commands, each declared once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


File = Annotated[
    str,
    Argument(
        help="CSV, TSV, Parquet, xlsx, xls or dta; a quoted glob; or - for standard input.",
        metavar="FILE",
    ),
]
Target = Annotated[
    str,
    Argument(
        help="The column to explain, or a formula such as 'log(wage) ~ age + region'.",
        metavar="TARGET",
    ),
]
ModelFile = Annotated[Path, Argument(help="A model from 'gradfit fit --save'.", metavar="MODEL")]
ModelFiles = Annotated[
    list[Path], Argument(help="One or more models from 'gradfit fit --save'.", metavar="MODEL...")
]

Quantile = Annotated[
    str | None,
    _option(
        "Levels between 0 and 1, such as 0.1,0.5,0.9. Least squares without it.",
        "LEVELS",
        "--quantile",
        "-q",
    ),
]
Features = Annotated[list[str] | None, _option("Use only these columns.", "NAMES")]
Drop = Annotated[list[str] | None, _option("Leave out these columns.", "NAMES")]
Categorical = Annotated[
    list[str] | None, _option("Treat these columns as levels, though they hold numbers.", "NAMES")
]
Where = Annotated[
    str | None,
    _option("Use only such rows, as in \"age >= 18 and region == 'South'\".", "CONDITION"),
]
By = Annotated[
    list[str] | None, _option("Fit each group of rows that these columns mark.", "NAMES")
]
ByGroup = Annotated[bool, _option("Score each group of a model from --by.", None, "--by-group")]
Weights = Annotated[str | None, _option("The column that weighs the rows.", "NAME")]
Holdout = Annotated[
    float | None, _option("Keep this share of the rows out of the fit, and score them.", "SHARE")
]
HoldoutBy = Annotated[
    str | None, _option("Hold out the rows that are latest in this column.", "NAME")
]
Calibrate = Annotated[
    float | None,
    _option("Set aside this share of the training rows, to calibrate intervals.", "SHARE"),
]

Errors = Annotated[
    str | None,
    _option(
        "Standard errors: robust (the default), iid, bootstrap or none. For least squares also hc3 "
        "or hac, and for quantiles nid or kernel.",
        "NAME",
    ),
]
Cluster = Annotated[
    str | None, _option("Rows with the same value in this column may be dependent.", "NAME")
]
ErrorBandwidth = Annotated[
    str | None, _option("For a quantile's errors: hall-sheather (the default) or bofinger.", "NAME")
]
Draws = Annotated[int | None, _option("Of the bootstrap; 200 without it.", "COUNT")]
Lags = Annotated[int | None, _option("For --se hac. Automatic without it.", "COUNT")]
Level = Annotated[float, _option("Of the confidence intervals; 0.95 without it.", "SHARE")]
Detail = Annotated[bool, _option("Print a full table for each quantile.", None, "--detail")]
Terms = Annotated[
    list[str] | None,
    _option("Show only these terms. A category's name stands for its levels.", "NAMES"),
]
Digits = Annotated[int | None, _option("Decimals of the estimates and their errors.", "COUNT")]
Test = Annotated[
    list[str] | None,
    _option("Test a restriction, such as 'age = 0' or a category's name. May be repeated.", "TEXT"),
]
EqualSlopes = Annotated[
    bool, _option("Test that the quantiles have the same slopes.", None, "--equal-slopes")
]
Table = Annotated[
    Path | None, _option("Write the coefficients to a .md, .tex or .csv file.", "PATH")
]

Interval = Annotated[float | None, _option("Add an interval at this level, such as 0.9.", "SHARE")]
ScoredInterval = Annotated[
    float | None,
    _option("Also score the prediction intervals at this level, such as 0.9.", "SHARE"),
]
Kind = Annotated[
    str | None, _option("Of the interval: prediction (the default) or confidence.", "NAME")
]
Rearrange = Annotated[
    bool,
    _option("Whether to sort quantiles that would cross.", None, "--rearrange/--no-rearrange"),
]

Missing = Annotated[
    list[str] | None,
    _option("Another spelling of a missing value, such as -999. May be repeated.", "TEXT"),
]
Sheet = Annotated[str | None, _option("A workbook's sheet, by name or by number from 1.", "NAME")]
Decimal = Annotated[
    str | None, _option("The decimal mark, where the file leaves it in doubt.", ".|,")
]
DateOrder = Annotated[
    str | None, _option("Day or month first, where the file leaves it in doubt.", "dmy|mdy")
]
FirstYear = Annotated[
    int | None, _option("The earliest year that two digits can stand for, such as 1930.", "YEAR")
]
KeepTotals = Annotated[
    bool, _option("Take rows that look like totals for data.", None, "--keep-totals")
]
Verbatim = Annotated[
    list[str] | None,
    _option("Take these columns' levels as written: case matters, and NA is a level.", "NAMES"),
]
AnyCase = Annotated[
    list[str] | None, _option("Ignore case in the levels of these columns.", "NAMES")
]
Encoding = Annotated[
    str | None, _option("For text that is not Unicode or Windows-1252, such as cp1251.", "NAME")
]

Loss = Annotated[str | None, _option("squared (the default), absolute or huber.", "NAME")]
Threshold = Annotated[
    float | None, _option("Where Huber's loss turns straight. Automatic without it.", "NUMBER")
]
Smoothing = Annotated[
    str | None, _option("Smooth a quantile's loss: uniform, gaussian or sigmoid.", "NAME")
]
Bandwidth = Annotated[float | None, _option("Of the smoothing. Automatic without it.", "NUMBER")]
Solver = Annotated[
    str | None, _option("auto (the fastest, and the default), batch, sgd or minibatch.", "NAME")
]
LearningRate = Annotated[
    str | None, _option("auto (the default), or a number for the textbook update.", "RATE")
]
MaxIter = Annotated[int | None, _option("The most epochs of a descent.", "COUNT")]
BatchSize = Annotated[int | None, _option("Rows in a mini-batch; 32 without it.", "COUNT")]
Tol = Annotated[
    float | None,
    _option("The relative gap that counts as converged. 0 runs every epoch.", "NUMBER"),
]
Schedule = Annotated[
    str | None, _option("For a numeric rate: constant, invscaling or cosine.", "NAME")
]
Momentum = Annotated[float | None, _option("For a numeric rate, such as 0.9.", "NUMBER")]
Start = Annotated[
    str | None, _option("The intercept and coefficients that a descent starts from.", "NUMBERS")
]
EarlyStopping = Annotated[
    int | None, _option("Stop after this many epochs with no better held-out loss.", "COUNT")
]
Verbose = Annotated[bool, _option("Print each epoch to standard error.", None, "--verbose")]
FitIntercept = Annotated[
    bool, _option("Whether to fit an intercept.", None, "--fit-intercept/--no-fit-intercept")
]
Standardize = Annotated[
    bool,
    _option(
        "Whether a penalty and a numeric rate act on standardised columns.",
        None,
        "--standardize/--no-standardize",
    ),
]
RandomState = Annotated[
    int | None, _option("The seed of holdouts, samples and shuffles; 0 without it.", "SEED")
]
Jobs = Annotated[int | None, _option("Threads; all usable cores without it.", "COUNT")]

Memory = Annotated[
    str | None,
    _option(
        "Such as 4GB. Files that need more are read in blocks. 60% of what is free without it.",
        "SIZE",
    ),
]
Scheduler = Annotated[
    str | None, _option("Fit on this Dask cluster, whose workers must see the files.", "ADDRESS")
]
Device = Annotated[str | None, _option("cuda, or cuda:1 and so on, to fit on a GPU.", "NAME")]
Alpha = Annotated[
    str | None, _option("The penalty's strength, or cv to choose it. None without it.", "NUMBER|cv")
]
L1Ratio = Annotated[float | None, _option("1 (the default) is the lasso, and 0 is ridge.", "SHARE")]
Positive = Annotated[bool, _option("Keep every slope at zero or above.", None, "--positive")]
PenaltyWeights = Annotated[
    list[str] | None,
    _option("A term's factor on the penalty, such as age=0. May be repeated.", "TERM=NUMBER"),
]
Folds = Annotated[int | None, _option("Folds for --alpha cv; 5 without it.", "COUNT")]
Alphas = Annotated[
    str | None, _option("How many alphas to try (100 without it), or which.", "COUNT|NUMBERS")
]
AlphaMinRatio = Annotated[float | None, _option("The last alpha to try, over the first.", "SHARE")]
OneSe = Annotated[
    bool, _option("Take the largest alpha within a standard error of the best.", None, "--one-se")
]

Solvers = Annotated[
    str | None, _option("The solvers to run; batch,sgd,minibatch without it.", "NAMES")
]
LearningRates = Annotated[
    str | None, _option("The rates to try; auto,0.01,0.1 without it.", "RATES")
]
MaxIters = Annotated[str | None, _option("The numbers of epochs to try; 100 without it.", "COUNTS")]
BatchSizes = Annotated[str | None, _option("The mini-batch sizes to try; 32 without it.", "COUNTS")]

Save = Annotated[Path | None, _option("Save the model as JSON.", "PATH")]
Report = Annotated[Path | None, _option("Write a self-contained HTML report.", "PATH")]
Plot = Annotated[Path | None, _option("Draw the curves into a PNG, SVG or PDF file.", "PATH")]
Output = Annotated[
    Path | None,
    _option("A CSV, TSV or Parquet file. Standard output without it.", "PATH", "--output", "-o"),
]
Unseen = Annotated[
    str,
    _option(
        "What a new level or group gives: error (the default), or an empty prediction.",
        "error|empty",
    ),
]
Json = Annotated[bool, _option("Print JSON in place of tables.", None, "--json")]
