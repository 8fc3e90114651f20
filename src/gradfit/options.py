"""The options of a fit: defined and checked here, for the estimators, `fit` and the command line.

`docs/options.md` says what each one means.
"""

import math
import re
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from itertools import compress
from numbers import Integral, Real
from operator import attrgetter, is_not
from typing import Any

import numpy as np

from gradfit.errors import OptionError
from gradfit.losses.user import Loss

SOLVERS = ("auto", "batch", "sgd", "minibatch")
SCHEDULES = ("constant", "invscaling", "cosine")
LOSSES = ("squared", "absolute", "huber")
SMOOTHINGS = ("uniform", "gaussian", "sigmoid")
BANDWIDTH_RULES = ("hall-sheather", "bofinger")
# The kinds of standard errors for least squares, for an exact quantile, and for any other loss.
SQUARED_ERRORS = ("robust", "iid", "hc3", "hac", "bootstrap")
QUANTILE_ERRORS = ("robust", "iid", "nid", "kernel", "bootstrap")
OTHER_ERRORS = ("robust", "bootstrap")
MAX_DRAWS, MAX_ALPHAS = 100_000, 10_000


@dataclass(kw_only=True, repr=False, eq=False)
class SolverOptions:
    """The options that mean the same for every loss."""

    solver: str = "auto"
    learning_rate: float | str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    batch_size: int = 32
    schedule: str = "constant"
    momentum: float = 0.0
    start: Sequence[float] | None = None
    early_stopping: bool | int = False
    record_updates: int = 0
    callback: Callable[[Any], Any] | None = None
    verbose: bool | int = False
    fit_intercept: bool = True
    standardize: bool = True
    random_state: Any = 0
    n_jobs: int | None = None
    device: str = "auto"
    alpha: float | str = 0.0
    l1_ratio: float = 1.0
    positive: bool = False
    penalty_weights: Any = None
    alphas: Any = 100
    alpha_min_ratio: float | None = None
    cv: Any = 5
    one_se: bool = False


@dataclass(kw_only=True, repr=False, eq=False)
class Options(SolverOptions):
    """All the options of a fit. Making one checks them."""

    quantile: float | Sequence[float] | None = None
    smoothing: str | None = None
    bandwidth: float | str = "auto"
    loss: str | Loss = "squared"
    threshold: float | str = "auto"

    @classmethod
    def of(cls, estimator: SolverOptions) -> Options:
        """Its options, checked. Passing them by name would take as long as a small fit."""
        options = object.__new__(cls)
        options.__dict__ = estimator.__dict__.copy()
        options.__post_init__()
        return options

    def __post_init__(self) -> None:
        self.quantiles = (None,) if self.quantile is None else checked_quantiles(self.quantile)
        self.seed = _seed(self.random_state)
        # A default needs no check, which is felt in a fit of a few rows.
        for name in compress(_TESTS, map(is_not, _tested(self), _DEFAULTS, strict=True)):
            holds, wanted = _TESTS[name]
            if not holds(value := getattr(self, name)):
                raise OptionError(f"{name} must be {wanted}, not {value!r}.")
        self.penalised = self.alpha != 0 or bool(self.positive)
        usual_alphas = isinstance(self.alphas, int | np.integer) and self.alphas == 100
        if self.alpha == 0 and (self.one_se or self.alpha_min_ratio or not usual_alphas):
            raise OptionError(
                "alphas, alpha_min_ratio and one_se choose a penalty. Give alpha='cv' as well."
            )
        if self.quantile is None and self.smoothing is not None:
            raise OptionError(
                "smoothing applies to quantiles. Give a quantile as well, such as 0.5."
            )
        if self.quantile is not None and self.loss != "squared":
            raise OptionError(
                "A quantile is fitted by the pinball loss, so it cannot go with "
                f"loss={self.loss!r}."
            )


@dataclass(frozen=True)
class ErrorOptions:
    """How a `Model` gets its standard errors."""

    se: str | None = "robust"
    se_bandwidth: str = "hall-sheather"
    draws: int = 200
    lags: int | None = None

    def check(self, options: Options, clustered: bool) -> None:
        kinds: tuple[str, ...] = OTHER_ERRORS
        loss = "this loss"
        if options.smoothing is None and (
            options.quantile is not None or options.loss == "absolute"
        ):
            kinds, loss = QUANTILE_ERRORS, "a quantile"
        elif options.quantile is None and options.loss == "squared":
            kinds, loss = SQUARED_ERRORS, "least squares"
        if self.se is not None and not _among(self.se, kinds):
            raise OptionError(f"For {loss}, se must be None, {_either(kinds)}, not {self.se!r}.")
        if clustered and self.se in ("iid", "hc3", "hac"):
            raise OptionError(
                f"se={self.se!r} cannot allow for clusters. Use 'robust' or 'bootstrap'."
            )
        if not _among(self.se_bandwidth, BANDWIDTH_RULES):
            raise OptionError(
                f"se_bandwidth must be {_either(BANDWIDTH_RULES)}, not {self.se_bandwidth!r}."
            )
        if not (_whole(self.draws, 10) and self.draws <= MAX_DRAWS):
            raise OptionError(
                f"draws must be a whole number from 10 to {MAX_DRAWS:,}, not {self.draws!r}."
            )
        if self.lags is not None and not _whole(self.lags, 0):
            raise OptionError(f"lags must be None or a whole number from 0, not {self.lags!r}.")
        if self.lags is not None and self.se != "hac":
            raise OptionError("lags applies to Newey-West errors. Give se='hac' as well.")


def checked_quantiles(quantile: Any) -> tuple[float, ...]:
    if type(quantile) is float and 0 < quantile < 1:
        return (quantile,)
    several = not isinstance(quantile, float | str) and np.iterable(quantile)
    levels = list(quantile) if several else [quantile]
    if not levels:
        raise OptionError("quantile is empty. Give at least one level between 0 and 1.")
    for level in levels:
        if not (_number(level) and 0 < level < 1):
            hint = (
                f" For {level}%, write {level / 100:g}."
                if _number(level) and 1 < level < 100
                else ""
            )
            shown = level if isinstance(level, Real) else repr(level)
            raise OptionError(f"quantile must be above 0 and below 1, not {shown}.{hint}")
    if len(set(levels)) < len(levels):
        repeated = next(level for level in levels if levels.count(level) > 1)
        raise OptionError(f"quantile lists {repeated} more than once.")
    return tuple(map(float, levels))


def _among(value: Any, choices: tuple[str, ...]) -> bool:
    return isinstance(value, str) and value in choices


def _either(choices: tuple[str, ...]) -> str:
    return f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"


def _number(value: Any) -> bool:
    return isinstance(value, float | int | Real) and math.isfinite(value)


def _whole(value: Any, least: float) -> bool:
    return isinstance(value, int | Integral | np.bool_) and int(value) >= least


def _are_alphas(value: Any) -> bool:
    if isinstance(value, str) or not np.iterable(value):
        return _whole(value, 1) and int(value) <= MAX_ALPHAS
    return (
        isinstance(value, Sized)
        and 0 < len(value) <= MAX_ALPHAS
        and all(_number(one) and one >= 0 for one in value)
    )


def _seed(random_state: Any) -> int:
    if (type(random_state) is int and random_state >= 0) or _whole(random_state, 0):
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise OptionError(
        "random_state must be a whole number from 0, a NumPy generator or None, not "
        f"{random_state!r}."
    )


_POSITIVE = (
    lambda value: _among(value, ("auto",)) or (_number(value) and value > 0),
    "'auto' or a number above 0",
)
_COUNT = (lambda value: _whole(value, 0), "a whole number from 0")
_FLAG = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_TESTS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "solver": (lambda value: _among(value, SOLVERS), _either(SOLVERS)),
    "schedule": (lambda value: _among(value, SCHEDULES), _either(SCHEDULES)),
    "smoothing": (lambda value: _among(value, SMOOTHINGS), f"None, {_either(SMOOTHINGS)}"),
    "loss": (
        lambda value: isinstance(value, Loss) or _among(value, LOSSES),
        f"a gradfit.Loss, {_either(LOSSES)}",
    ),
    "learning_rate": _POSITIVE,
    "bandwidth": _POSITIVE,
    "threshold": _POSITIVE,
    "tol": (lambda value: _number(value) and value >= 0, "None or a number from 0"),
    "momentum": (lambda value: _number(value) and 0 <= value < 1, "from 0 and below 1"),
    "alpha": (
        lambda value: _among(value, ("cv",)) or (_number(value) and 0 <= value <= 1e200),
        "'cv' or a number from 0 to 1e200",
    ),
    "l1_ratio": (lambda value: _number(value) and 0 <= value <= 1, "from 0 to 1"),
    "alphas": (
        _are_alphas,
        f"a count from 1 to {MAX_ALPHAS:,}, or a list of so many numbers from 0",
    ),
    "alpha_min_ratio": (
        lambda value: _number(value) and 0 < value < 1,
        "None, or above 0 and below 1",
    ),
    "cv": (
        lambda value: (
            _whole(value, 2)
            or (not isinstance(value, str) and (hasattr(value, "split") or np.iterable(value)))
        ),
        "a number of folds from 2, a scikit-learn splitter, or pairs of training and test rows",
    ),
    "positive": _FLAG,
    "one_se": _FLAG,
    "max_iter": (lambda value: _whole(value, 1), "None or a whole number from 1"),
    "batch_size": (lambda value: _whole(value, 1), "a whole number from 1"),
    "record_updates": _COUNT,
    "early_stopping": _COUNT,
    "verbose": _COUNT,
    "fit_intercept": _FLAG,
    "standardize": _FLAG,
    "device": (
        lambda value: isinstance(value, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", value),
        "'auto', 'cpu', 'cuda', or a GPU's number as in 'cuda:1'",
    ),
    "callback": (callable, "None or a function"),
    "n_jobs": (
        lambda value: _whole(value, -math.inf) and value != 0,
        "None or a whole number other than 0",
    ),
}
_tested = attrgetter(*_TESTS)
_DEFAULTS = _tested(Options)
