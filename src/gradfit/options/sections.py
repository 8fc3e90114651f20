"""Every option, with its default, its check and its help.

A field that is declared here is taken by `gradfit.fit` and by the command line, and is listed in
`--help` and in `docs/options.md`. A rule that joins options is in its section's `__post_init__`.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

lazy import numpy as np

from gradfit.errors import OptionError
from gradfit.losses.families import CUSTOM, LOSSES, PINBALL, SMOOTHINGS, LossFamily
from gradfit.options import values
from gradfit.options.declaration import Section, Values, option
from gradfit.options.values import FLAG, NAME, NAMES, count, number, one_of, optional
lazy from gradfit.history import Epoch
lazy from gradfit.losses.user import Loss
lazy from gradfit.runtime.blocks.budget import checked_memory

# Aliases are not evaluated when a dataclass is made, so these two import nothing.
type LossChoice = str | Loss
type Callback = Callable[[Epoch], object]
type Cutoff = float | str | date | np.datetime64
type Names = str | Sequence[str] | None

# These are the descents that `compare` runs, for each option that it is not given.
COMPARED: dict[str, tuple[str | float, ...]] = {
    "solver": ("batch", "sgd", "minibatch"),
    "learning_rate": ("auto", 0.01, 0.1),
    "max_iter": (100,),
    "batch_size": (32,),
    "momentum": (0.0,),
    "schedule": ("constant",),
}
# A longer list in `by` is the rows' labels themselves, and not the names of columns.
MAX_BY = 8


@dataclass(frozen=True, eq=False)
class ModelOptions(Section):
    """The loss."""

    quantile: float | Sequence[float] | None = option(
        None,
        Values("a level, a range or a list of them", None, "LEVELS", values.levels_in),
        "The quantiles to fit, each above 0 and below 1, such as 0.1,0.5,0.9, or a range such "
        "as 0.05:0.95:0.05. Without one the fit is by `loss`.",
        short_flag="-q",
    )
    smoothing: str | None = option(
        None,
        one_of(*SMOOTHINGS, prefix="None, "),
        "The kernel that rounds off the pinball loss's kink. Without one a quantile is exact.",
    )
    bandwidth: float | str = option(
        "auto", values.AUTO_OR_POSITIVE, "The width of the smoothing, in the units of y."
    )
    loss: LossChoice = option(
        "squared",
        Values(
            f"a gradfit.Loss, {values.either(LOSSES)}",
            lambda value: values.is_among(value, LOSSES) or isinstance(value, Loss),
            "|".join(LOSSES),
        ),
        "The loss of a fit that has no quantile.",
    )
    threshold: float | str = option(
        "auto",
        values.AUTO_OR_POSITIVE,
        "The residual at which Huber's loss turns straight, in the units of y.",
    )
    fit_intercept: bool = option(True, FLAG, "Whether to fit an intercept.")

    @cached_property
    def quantiles(self) -> tuple[float | None, ...]:
        """There is one entry for each fit, and it is None for a loss that has no quantile."""
        return (None,) if self.quantile is None else values.checked_quantiles(self.quantile)

    @property
    def family(self) -> LossFamily:
        if self.quantile is not None:
            return PINBALL if self.smoothing is None else SMOOTHINGS[self.smoothing]
        return LOSSES[self.loss] if isinstance(self.loss, str) else CUSTOM

    @property
    def is_quantile(self) -> bool:
        """Whether the fit is of a quantile, exact or smoothed. Absolute loss fits the median."""
        return self.quantile is not None or self.family is PINBALL

    def __post_init__(self) -> None:
        has_quantile = self.quantiles != (None,)
        super().__post_init__()
        if self.smoothing is not None and not has_quantile:
            raise OptionError(
                "smoothing applies to quantiles. Give a quantile as well, such as 0.5."
            )
        if self.loss != "squared" and has_quantile:
            raise OptionError(
                "A quantile is fitted by the pinball loss, so it cannot go with "
                f"loss={self.loss!r}."
            )


@dataclass(frozen=True, eq=False)
class PenaltyOptions(Section):
    """The penalty."""

    alpha: float | str = option(
        0.0,
        values.word_or("cv", number("a number from 0 to 1e200", lambda value: 0 <= value <= 1e200)),
        "The strength of the penalty, or cv to choose it by cross-validation.",
        python="Its scale is that of scikit-learn's `ElasticNet` and `QuantileRegressor`.",
    )
    l1_ratio: float = option(
        1.0,
        number("from 0 to 1", lambda value: 0 <= value <= 1, "SHARE"),
        "The lasso's share of the penalty: 1 is the lasso, and 0 is ridge.",
    )
    positive: bool = option(False, FLAG, "Keep every slope at zero or above.")
    penalty_weights: Any = option(
        None,
        values.PENALTY_WEIGHTS,
        "Each term's factor on the penalty. It is 1 unless given, and 0 leaves the term free.",
        python="`gradfit.fit` also takes a dictionary by term.",
    )
    alphas: Any = option(
        100,
        values.ALPHAS,
        "The strengths to try, or how many. A count runs down from the least that zeroes every "
        "slope.",
    )
    alpha_min_ratio: float | None = option(
        None,
        number("None, or above 0 and below 1", lambda value: 0 < value < 1, "SHARE"),
        "The last strength to try, over the first. Unless given it is 0.001, or 0.01 with more "
        "columns than rows.",
    )
    cv: Any = option(5, values.FOLDS, "The folds of the cross-validation that chooses alpha.")
    one_se: bool = option(
        False, FLAG, "Take the largest alpha within one standard error of the best."
    )

    @cached_property
    def is_active(self) -> bool:
        return self.alpha != 0 or bool(self.positive)

    def __post_init__(self) -> None:
        super().__post_init__()
        usual_alphas = values.is_number(self.alphas) and self.alphas == PenaltyOptions.alphas
        if self.alpha == 0 and (self.one_se or self.alpha_min_ratio or not usual_alphas):
            raise OptionError(
                "alphas, alpha_min_ratio and one_se choose a penalty. Give alpha='cv' as well."
            )


@dataclass(frozen=True, eq=False)
class SolverOptions(Section):
    """The solver."""

    solver: str = option(
        "auto",
        one_of("auto", "batch", "sgd", "minibatch"),
        "The method. auto is the fastest way to the optimum, and the others are descents.",
    )
    learning_rate: float | str = option(
        "auto",
        values.AUTO_OR_POSITIVE,
        "auto needs no tuning. A number runs the textbook update, by batch descent unless `solver` "
        "names another.",
    )
    max_iter: int | None = option(
        None,
        optional(count(1)),
        "The most epochs of a descent. Unless given it is 1,000, and with an automatic rate up to "
        "20,000 for a table of under 10,000 rows.",
    )
    tol: float | None = option(
        None,
        optional(number("a number from 0", lambda value: value >= 0)),
        "The largest relative gap that counts as converged. Unless given it is 1e-9 for a direct "
        "fit, 1e-8 for batch descent on a smooth loss, and 1e-3 for any other descent. 0 runs "
        "every epoch, with no warning.",
    )
    batch_size: int = option(32, count(1), "The number of rows in a mini-batch.")
    schedule: str = option(
        "constant",
        one_of("constant", "invscaling", "cosine"),
        "How a numeric learning rate falls from epoch to epoch.",
    )
    momentum: float = option(
        0.0,
        number("from 0 and below 1", lambda value: 0 <= value < 1),
        "The momentum of a descent with a numeric learning rate.",
    )
    standardize: bool = option(
        True,
        FLAG,
        "Whether a penalty, a numeric learning rate and the choice among redundant columns act on "
        "standardised columns.",
    )
    start: Sequence[float] | None = option(
        None,
        Values("a list of numbers", None, "NUMBERS", values.numbers_in),
        "The intercept and then the coefficients that a descent starts from.",
    )
    early_stopping: bool | int = option(
        False,
        count(0),
        "Stop after this many epochs with no better validation loss, and keep the best epoch.",
        python="True stands for 5.",
    )
    record_updates: int = option(
        0, replace(count(0), parse=None), "The number of single updates to keep in the history."
    )
    trace: bool | None = option(
        None,
        replace(optional(FLAG), parse=None),
        "Whether the history also has the losses within the first epoch, and follows a run that "
        "diverges until it blows up. Unless given, it is on for sgd and minibatch on one table of "
        "up to 500,000 values, but off in the estimators.",
    )
    callback: Callback | None = option(
        None,
        Values("None or a function", callable, parse=None),
        "It is called with each epoch's record, and stops the descent by returning True.",
    )


@dataclass(frozen=True, eq=False)
class TableOptions(Section):
    """The rows and columns to use."""

    features: Names = option(None, NAMES, "Use only these columns.")
    drop: Names = option(None, NAMES, "Leave out these columns.")
    categorical: Names = option(
        None, NAMES, "Treat these columns as levels, though they hold numbers."
    )
    curves: bool = option(
        False,
        FLAG,
        "Choose the terms in place of a formula: a curve for each number, shrunk levels for each "
        "category, cycles for each time, and the interactions that matter.",
    )
    missing: str | None = option(
        None,
        one_of("fill", "drop", prefix="None, "),
        "What becomes of a row that lacks a value. With fill, a missing category is a level, and a "
        "missing number gets a training value and an indicator. With drop, the row is left out. "
        "Unless given it is drop with a formula, and fill without one.",
    )
    unseen: str | None = option(
        None,
        values.UNSEEN,
        "What a level that no training row has gives in held-out rows, and by default in new rows. "
        "Unless given it is average if `missing` is fill, and otherwise error, which leaves such "
        "held-out rows unscored.",
    )
    where: str | None = option(
        None,
        Values("text", metavar="CONDITION"),
        "Use only the rows that meet this condition, such as \"age >= 18 and region == 'South'\".",
    )
    by: Any = option(
        None,
        NAMES,
        "Fit each group of rows that these columns mark.",
        python="The result is a `GroupedModel`.",
    )
    weights: Any = option(None, values.NAME_OR_ARRAY, "The column that weighs the rows.")
    frequencies: Any = option(
        None,
        values.NAME_OR_ARRAY,
        "The column that counts identical rows. The results are those of the table with each row "
        "repeated so many times.",
    )
    cluster: Any = option(
        None,
        values.NAMES_OR_ARRAYS,
        "Rows with the same value in this column may depend on one another, and the standard "
        "errors allow for it. Several columns cluster in several ways, and a^b makes a cluster of "
        "each pair of values.",
    )
    holdout: Cutoff | None = option(
        None,
        values.HOLDOUT,
        "The share of the rows to keep out of the fit, and to score. A date holds out the rows "
        "from then on, by `holdout_by` or by the only column of dates. With `holdout_by`, a number "
        "from 1 is such a cut-off too, as a year is.",
    )
    holdout_by: str | None = option(
        None, NAME, "Hold out the rows that are latest in this column, and not random ones."
    )
    calibrate: float | None = option(
        None,
        values.SHARE_OF_ROWS,
        "The share of the training rows to set aside, so that prediction intervals hold their "
        "level. With `holdout_by` or a cut-off they are the latest.",
    )

    @property
    def weighing(self) -> dict[str, Any]:
        """The options that say how much each row counts."""
        return {"weights": self.weights, "frequencies": self.frequencies}

    @property
    def cutoff(self) -> Cutoff | None:
        """The value of `holdout`, unless that is a share of the rows."""
        is_share, holdout = values.SHARE_OF_ROWS.accepts, self.holdout
        return None if holdout is None or (is_share and is_share(holdout)) else holdout

    def __post_init__(self) -> None:
        super().__post_init__()
        is_bare_number = values.is_number(self.cutoff) and not self.holdout_by
        if is_bare_number or (self.holdout_by and self.cutoff is None and self.holdout == 0):
            advice = " A cut-off such as a year needs holdout_by." if is_bare_number else ""
            raise OptionError(
                f"holdout must be {values.SHARE_OF_ROWS.description}, not {self.holdout!r}.{advice}"
            )
        by = self.by if isinstance(self.by, list | tuple) else [] if self.by is None else [self.by]
        if len(by) > MAX_BY or not all(isinstance(name, str | int) for name in by):
            raise OptionError(
                f"by takes the name of a column, or a list of up to {MAX_BY}. To group by an "
                "array, make it a column."
            )


@dataclass(frozen=True, eq=False)
class ReadingOptions(Section):
    """Reading a file."""

    na: Any = option(
        None,
        Values("text, a number or a list of them", None, "TEXT", list, repeats=True),
        "More spellings of a missing value, such as -999.",
    )
    sheet: str | int | None = option(
        None,
        Values("a name or a number", metavar="NAME"),
        "A workbook's sheet, by its name or by its number from 1.",
    )
    separator: str | None = option(
        None,
        values.SEPARATOR,
        "What separates a text file's fields, if it is not found: a sign, tab, space for any run "
        "of spaces, or spaces for two or more.",
    )
    header: int | None = option(
        None,
        values.HEADER,
        "The number of the line or the row that has the names, from 1. With 0 there is none, and "
        "the columns are x0, x1 and so on.",
    )
    decimal: str | None = option(
        None, one_of(".", ","), "The decimal mark, where the file leaves it in doubt."
    )
    date_order: str | None = option(
        None,
        one_of("dmy", "mdy"),
        "Whether the day or the month comes first, where the file leaves it in doubt.",
    )
    first_year: int | None = option(
        None,
        Values("a year such as 1930", lambda year: values.is_whole(year, 1000, 9000), "YEAR", int),
        "The earliest year that two digits can stand for.",
    )
    encoding: str | None = option(
        None, NAME, "The encoding of text that is not Unicode or Windows-1252, such as cp1251."
    )
    keep_totals: bool = option(False, values.TRUTH, "Take rows that look like totals for data.")
    verbatim: Names = option(
        None,
        NAMES,
        "Take these columns' levels as they are written: case matters, and NA is a level.",
    )
    any_case: Names = option(None, NAMES, "Ignore case in these columns' levels.")
    memory: str | float | None = option(
        None,
        Values("a size, or a number of bytes", lambda size: checked_memory(size), "SIZE"),
        "The most memory for the whole process, such as 4GB. Files that need more are read in "
        "blocks. Unless given it is 60% of what is free.",
    )


@dataclass(frozen=True, eq=False)
class ErrorOptions(Section):
    """Standard errors."""

    se: str | None = option(
        "robust",
        Values(
            "a name or None", None, "NAME", lambda text: None if text.lower() == "none" else text
        ),
        "The kind of standard errors: robust or bootstrap; for least squares also iid, hc3 or hac; "
        "for an exact quantile also iid, nid, kernel or rank. None skips them, and R².",
    )
    se_bandwidth: str = option(
        "hall-sheather",
        one_of("hall-sheather", "bofinger"),
        "The rule for the window in which a quantile's density is measured.",
    )
    draws: int = option(200, count(10, 100_000), "The number of bootstrap draws.")
    lags: int | None = option(
        None,
        optional(count(0)),
        "The number of lags of hac errors, with the rows in the order of time. Unless given it is "
        "4 (n/100)^(2/9), rounded down.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lags is not None and self.se != "hac":
            raise OptionError("lags applies to Newey-West errors. Give se='hac' as well.")


@dataclass(frozen=True, eq=False)
class RunOptions(Section):
    """Where and how a fit runs."""

    random_state: Any = option(
        0, values.SEED, "The seed of samples, shuffles, holdouts, folds and the bootstrap."
    )
    n_jobs: int | None = option(
        None,
        Values(
            "None or a whole number other than 0",
            lambda value: values.is_whole(value, -math.inf) and value != 0,
            "COUNT",
            int,
        ),
        "The number of threads, or else all usable cores. The result is the same for any number.",
    )
    device: str = option(
        "auto",
        Values(
            "'auto', 'cpu', 'cuda', or a GPU's number as in 'cuda:1'",
            lambda value: isinstance(value, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", value),
            "NAME",
        ),
        "Where to fit. auto is where the rows are, and cpu, cuda or cuda:1 moves them there once.",
    )
    scheduler: Any = option(
        None,
        Values("an address or a Dask client", metavar="ADDRESS"),
        "Have this Dask cluster's workers read and fit the files, which they must be able to see.",
    )
    verbose: bool | int = option(
        False,
        replace(count(0), metavar=None),
        "Print each epoch, and the bootstrap's progress, to standard error.",
        python="A number prints every so many epochs.",
    )

    @property
    def seed(self) -> int:
        return int(self.random_state)

    def __post_init__(self) -> None:
        super().__post_init__()
        # A generator is drawn from once, so that every step of a fit has the same seed.
        if isinstance(state := self.random_state, int):
            return
        if isinstance(state, np.random.RandomState):
            state = state.randint(2**31)
        elif not values.is_whole(state, 0):
            state = np.random.default_rng(state).integers(2**31)
        object.__setattr__(self, "random_state", int(state))


@dataclass(frozen=True, eq=False)
class QueryOptions(Section):
    """Queries."""

    dialect: str = option(
        "duckdb",
        one_of("duckdb", "sqlite", "postgres", "bigquery"),
        "The database that is to run the query.",
    )
    schema: str | None = option(
        None,
        Values("a name", lambda name: isinstance(name, str) and name, "NAME"),
        "The schema, or in BigQuery the dataset, that has the table.",
    )


@dataclass(frozen=True, eq=False)
class PredictionOptions(Section):
    """Predictions."""

    unseen: str | None = option(
        None,
        values.UNSEEN,
        "What a level that no training row has gives: the average of the levels' effects, with a "
        "warning; an error; or no prediction. A group that has no model has no average either. "
        "Unless given it is as in the fit: average if that filled missing values, or else error.",
    )
    kind: str = option(
        "prediction",
        one_of("prediction", "confidence"),
        "Whether an interval is for a new row's target, or for the fitted mean or quantile.",
    )
    rearrange: bool = option(
        True, values.TRUTH, "Whether to sort each row's quantiles, so that they never cross."
    )
    original_scale: bool = option(
        False,
        values.FLAG,
        "Undo a transform of the target, such as log(price): exactly for quantiles and intervals, "
        "and by smearing for a mean.",
    )
