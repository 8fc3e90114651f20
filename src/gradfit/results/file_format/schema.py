"""The keys of a model file, in their order, with their types.

A key has a default if an earlier format lacks it. Unless it says otherwise, a value of type `bytes`
is a matrix of little-endian doubles, row by row, which JSON holds in base64.
"""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

KIND, FORMAT = "gradfit model", 6
GROUPS_KIND, GROUPS_FORMAT = "gradfit grouped model", 5

type LevelKind = Literal["text", "integer", "number", "date"]


class Stamp(Struct, frozen=True):
    """The keys that say how to read the rest of a file."""

    kind: str = ""
    format: int = 0


class Checkpoints(Struct, frozen=True):
    """Each list has an entry for each of some moments within an epoch."""

    epoch: list[float]
    loss: list[float | None]
    planes: list[list[float]]


class History(Struct, frozen=True):
    """Most lists have an entry for each epoch. In a list of coefficients the intercept is first."""

    loss: list[float]
    validation_loss: list[float | None]
    step: list[float | None]
    seconds: list[float]
    planes: list[list[float]]
    start: list[float]
    updates: list[list[float]]
    # Formats up to 5 have neither of these.
    start_loss: float | None = None
    first_epoch: Checkpoints | None = None


class Path(Struct, frozen=True):
    """Each list has an entry for each alpha, and `planes` has a row for each."""

    alphas: list[float]
    losses: list[float]
    gaps: list[float | None]
    validation_losses: list[float]
    validation_errors: list[float]
    planes: bytes


class SmoothFit(Struct, frozen=True):
    df: float
    mean: float
    deviation: float
    std_errors: bytes | None


class Fit(Struct, frozen=True):
    quantile: float | None
    intercept: float
    coef: list[float]
    loss: float
    gap: float | None
    converged: bool
    n_iter: int
    width: float | None
    history: History | None
    # Format 1 has none of these.
    alpha: float = 0.0
    penalty: float = 0.0
    path: Path | None = None
    # Formats up to 3 have no fixed effects. Each has a value for each of its levels.
    effects: list[bytes] = []
    # Formats up to 4 have no curves. Each `s(...)` term that has columns has one of these.
    smooths: list[SmoothFit] = []
    bandwidth: float = 0.0
    is_unique: bool | None = None  # Formats up to 5 do not say.


class Score(Struct, frozen=True):
    set: str
    quantile: float | None
    rows: int
    mse: float
    rmse: float
    mae: float
    r2: float | None
    pinball: float | None
    coverage: float | None


class Account(Struct, frozen=True):
    source: str
    rows: int
    rows_held_out: int
    rows_dropped: int
    missing: dict[str, int]
    left_out: dict[str, str]
    weights: str | None
    notes: list[str]
    # Formats 1 and 2 have neither of these.
    rows_calibration: int = 0
    skipped: dict[str, int] = {}
    filled: dict[str, int] = {}  # Formats up to 4 fill nothing.
    # Formats up to 5 have no frequencies. Without them, each fitted row is one observation.
    frequencies: str | None = None
    repeats: int = 0


class Variable(Struct, frozen=True):
    kind: Literal["number", "flag", "date", "text"]
    unit: str
    habit: Literal[".", ",", "dmy", "mdy"] | None


class Margin(Struct, frozen=True):
    """A column or an expression in a smooth term. It has either `levels` or `knots`."""

    text: str
    is_column: bool
    states: list[list[float]]
    levels: list[str] | None
    is_flag: bool
    knots: list[float] | None
    period: float | None
    is_date: bool
    has_missing: bool = False  # If this is true, the last level stands for a missing value.


class Factor(Struct, frozen=True):
    text: str
    is_column: bool
    levels: list[str] | None
    parts: int | None
    origin: float | None
    states: list[list[float]]
    is_flag: bool
    # Formats up to 4 have no smooth terms. Only such a term has margins.
    margins: list[Margin] | None = None
    shape: Literal["increasing", "decreasing", "convex", "concave"] | None = None
    has_missing: bool = False  # If this is true, the last level stands for a missing value.
    absent: list[str] | None = None  # An indicator is 1 where all of these columns are missing.
    # The first levels of `i(...)` are its references, which have these places among the periods.
    references: list[int] | None = None


class Use(Struct, frozen=True):
    factor: int
    reduced: bool


class EffectPart(Struct, frozen=True):
    """A column or an expression in a fixed effect. It has either `levels` or `values`."""

    text: str
    is_column: bool
    states: list[list[float]]
    kind: LevelKind
    levels: list[str]  # These are text, or the digits of integers that a double cannot hold.
    values: bytes  # These are numbers, or days since 1970.
    # If the effect has several parts, this has a little-endian 32-bit place for each of its levels.
    codes: bytes | None
    has_missing: bool = False  # If this is true, the last level stands for a missing value.


class Effect(Struct, frozen=True):
    parts: list[EffectPart]
    is_automatic: bool


class Conventions(Struct, frozen=True):
    """The defaults are what held for all models in formats 1 and 2."""

    encoding: str | None = None
    first_year: int | None = 1969
    verbatim: list[str] = []
    any_case: list[str] | None = None
    is_exact: bool = False
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    numbered: int = 0


class Clock(Struct, frozen=True):
    """The range of the training rows' minutes ahead of UTC, and of their days since 1970."""

    least: int
    most: int
    first: float
    last: float


class Instruments(Struct, frozen=True):
    """These keys are as in a recipe."""

    variables: dict[str, Variable]
    factors: list[Factor]
    terms: list[list[Use]]


class Recipe(Struct, frozen=True):
    variables: dict[str, Variable]
    target: Factor | None
    factors: list[Factor]
    terms: list[list[Use]]
    intercept: bool
    na: list[str]
    conventions: Conventions = field(default_factory=Conventions)
    effects: list[Effect] = []
    scale: Literal["log", "sqrt"] | None = None  # Formats up to 4 have none.
    ceiling: float | UnsetType = UNSET
    clocks: dict[str, Clock] = {}
    fills: dict[str, float] | None = None  # Without these values, incomplete rows are dropped.
    unseen: Literal["average", "error", "empty"] = "error"
    # Each category but a flag, and then each effect, has its levels' shares of the training rows.
    shares: list[bytes] | None = None
    # Formats up to 5 have no instruments. So many of the last terms are endogenous.
    endogenous_terms: int = 0
    instruments: Instruments | None = None


class ConfidenceCurve(Struct, frozen=True):
    points: bytes  # The first row has the values, and the second has their statistics.
    df: int


class FitErrors(Struct, frozen=True):
    std_error: list[float | None]
    root: bytes | None
    r2: float | None
    notes: list[str]
    within_r2: float | None = None
    root_rows: list[int] | None = None  # If this is set, `root` leaves out the others, of zeros.
    # Formats up to 5 have neither of these.
    confidence: list[ConfidenceCurve | None] = []
    method: str = ""
    noted_terms: dict[str, list[str]] = {}  # A note that is about some terms has their names.


class Statistic(Struct, frozen=True):
    name: str
    value: float
    df: tuple[int, ...]


class Equation(Struct, frozen=True):
    """Each list has any intercept, the controls, and then the instruments."""

    coef: list[float | None]
    std_error: list[float | None]
    partial_r2: float
    f: Statistic | None
    robust_f: Statistic | None
    conditional_f: Statistic | None


class FirstStage(Struct, frozen=True):
    df: int
    equations: list[Equation]  # Each endogenous column has one.
    overidentification: Statistic | None


class Inference(Struct, frozen=True):
    se: str
    method: str
    df: int
    clusters: list[int] | int | None  # Formats 2 and 3 have one count, or none.
    samples: int | None
    variance: float | None
    correlation: bytes | None
    least_squares: list[float] | None
    fits: list[FitErrors]
    cluster_names: list[str] = []
    first_stage: FirstStage | None = None
    singletons: int = 0
    residual_df: int | None = None


class Margins(Struct, frozen=True):
    low: int
    high: int
    scores: list[float]


class Calibration(Struct, frozen=True, omit_defaults=True):
    rows: int
    ranks: list[int]
    margins: list[Margins]
    is_scaled: bool = False


class Penalty(Struct, frozen=True):
    l1_ratio: float
    positive: bool
    standardize: bool


class Coverage(Struct, frozen=True):
    level: float
    rows: int
    coverage: float
    width: float


class Retransformation(Struct, frozen=True):
    residuals: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    is_ambiguous: bool = False


class Spread(Struct, frozen=True):
    shares: bytes  # This has a number for each coefficient of the curves.
    deviations: list[list[float]]  # Each fit has one for each other term that has columns.


class RowChoices(Struct, frozen=True):
    where: str | None
    holdout: float | str | None
    holdout_by: str | None
    calibrate: float | None
    seed: int
    clusters: tuple[str, ...]


class Average(Struct, frozen=True):
    """A sparse matrix, with a row for each level of an input or one for its slope."""

    places: list[int]  # These count along the rows, each of which starts with the intercept.
    values: bytes


class Model(Struct, frozen=True):
    kind: str
    format: int
    gradfit_version: str
    target: str
    loss: str
    solver: Literal["direct", "auto", "batch", "sgd", "minibatch"]
    terms: list[str]
    redundant: list[str]
    fits: list[Fit]
    scores: list[Score]
    data: Account
    recipe: Recipe
    # Format 1 has none of these.
    inference: Inference | None = None
    calibration: Calibration | None = None
    penalty: Penalty | None = None
    # Format 2 has neither of these.
    unidentified: list[str] = []
    coverage: Coverage | None = None
    # Formats up to 4 keep nothing of the residuals.
    retransformation: Retransformation = field(default_factory=Retransformation)
    # Formats up to 4 have no curves, and only a model with curves has this.
    spread: Spread | None = None
    # Formats up to 5 keep nothing for average effects.
    row_choices: RowChoices | None = None
    averages: dict[str, Average] = {}
    column_sizes: bytes | None = None  # This has a row of centres and a row of deviations.
    labels: dict[str, str] = {}  # Formats up to 5 keep no labels of columns.


class Group(Struct, frozen=True):
    label: list[str]
    model: Model | None
    failure: str | None


class GroupedModel(Struct, frozen=True):
    kind: str
    format: int
    gradfit_version: str
    by: list[str]
    source: str
    rows_ungrouped: int
    notes: list[str]
    groups: list[Group]
    # Format 1 has neither of these.
    skipped: dict[str, int] = {}
    conventions: Conventions = field(default_factory=Conventions)
