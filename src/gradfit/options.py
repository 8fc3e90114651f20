"""The options of a fit: defined and checked here, for the estimators, `fit` and the command line."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gradfit.errors import OptionError

EXACT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Options:
    quantiles: tuple[float, ...] | None  # None for least squares.
    fit_intercept: bool
    standardize: bool
    tol: float
    seed: int
    n_jobs: int | None


def checked_options(
    *,
    quantile: Any = None,
    fit_intercept: Any = True,
    standardize: Any = True,
    tol: Any = None,
    random_state: Any = 0,
    n_jobs: Any = None,
) -> Options:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise OptionError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    if tol is not None and not (isinstance(tol, Real) and 0 <= float(tol) < math.inf):
        raise OptionError(f"tol must be None or a number that is 0 or more, not {tol!r}.")
    return Options(
        None if quantile is None else checked_quantiles(quantile),
        _flag("fit_intercept", fit_intercept),
        _flag("standardize", standardize),
        float(tol or EXACT_TOLERANCE),
        _seed(random_state),
        None if n_jobs is None else int(n_jobs),
    )


def checked_quantiles(quantile: Any) -> tuple[float, ...]:
    levels = list(quantile) if np.iterable(quantile) and not isinstance(quantile, str) else [quantile]
    if not levels:
        raise OptionError("quantile is empty. Give at least one level between 0 and 1.")
    for level in levels:
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            percent = isinstance(level, Real) and 1 < float(level) < 100
            hint = f" For {level}%, write {level / 100:g}." if percent else ""
            shown = level if isinstance(level, Real) else repr(level)
            raise OptionError(f"quantile must be above 0 and below 1, not {shown}.{hint}")
    if len(set(levels)) < len(levels):
        repeated = next(level for level in levels if levels.count(level) > 1)
        raise OptionError(f"quantile lists {repeated} more than once.")
    return tuple(map(float, levels))


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise OptionError(
        f"random_state must be a whole number from 0, a NumPy generator or None, not {random_state!r}."
    )
