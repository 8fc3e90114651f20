"""The kinds of values that options take. Whatever is tested here is a user's unchecked input."""

import math
import re
from collections.abc import Callable, Collection, Sequence, Sized
from dataclasses import replace
from datetime import date
from numbers import Integral, Real
from typing import Any
lazy from decimal import Decimal

lazy import numpy as np

from gradfit.errors import OptionError
from gradfit.options.declaration import Values

MAX_ALPHAS = MAX_RANGE = 10_000
# A separator may be given by one of these names, since some are awkward to type.
SEPARATORS: frozendict[str | None, str] = frozendict(
    {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "spaces": "  "}
)


def is_number(value: Any) -> bool:
    return isinstance(value, float | int | Real) and math.isfinite(value)


def is_whole(value: Any, least: float, most: float = math.inf) -> bool:
    return isinstance(value, int | Integral | np.bool_) and least <= int(value) <= most


def is_among(value: Any, names: Collection[str]) -> bool:
    return isinstance(value, str) and value in names


def either(names: Collection[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} or {last}"


def one_of(*names: str, prefix: str = "") -> Values:
    return Values(prefix + either(names), lambda value: is_among(value, names), "|".join(names))


def number(description: str, holds: Callable[[float], bool], metavar: str = "NUMBER") -> Values:
    return Values(description, lambda value: is_number(value) and holds(value), metavar, float)


def count(least: int, most: float = math.inf) -> Values:
    description = f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else "")
    return Values(description, lambda value: is_whole(value, least, most), "COUNT", int)


def optional(values: Values) -> Values:
    """Say that None is allowed too. It must be the option's default, which is never checked."""
    return replace(values, description=f"None or {values.description}")


def word_or(word: str, values: Values) -> Values:
    """Return a number, or a word such as "auto" that has it chosen."""
    accepts = values.accepts
    assert accepts is not None
    return Values(
        f"{word!r} or {values.description}",
        lambda value: is_among(value, [word]) or accepts(value),
        f"NUMBER|{word}",
        lambda text: word if text.strip() == word else float(text),
    )


def numbers_in(text: str) -> list[float]:
    return list(map(float, text.split(",")))


def _are_alphas(value: Any) -> bool:
    if isinstance(value, str) or not np.iterable(value):
        return is_whole(value, 1, MAX_ALPHAS)
    return (
        isinstance(value, Sized)
        and 0 < len(value) <= MAX_ALPHAS
        and all(is_number(alpha) and alpha >= 0 for alpha in value)
    )


def _are_folds(value: Any) -> bool:
    is_splitter = not isinstance(value, str) and (hasattr(value, "split") or np.iterable(value))
    return is_splitter or is_whole(value, 2)


def _is_seed(value: Any) -> bool:
    return (
        value is None
        or is_whole(value, 0)
        or isinstance(value, np.random.RandomState | np.random.Generator)
    )


def _is_holdout(value: Any) -> bool:
    if is_number(value):
        return value >= 0 and value is not True
    return isinstance(value, str | date | np.datetime64) and value == value  # NaT does not.


def _is_separator(value: Any) -> bool:
    return isinstance(value, str) and (
        value in SEPARATORS or bool(re.fullmatch(r"  |[\x01\x1f\t !#-/:-@\[-`{-~]", value))
    )


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _weights_by_term(texts: Sequence[str]) -> dict[str, float]:
    pairs = [text.rpartition("=") for text in texts]
    if not all(term for term, _, _ in pairs):
        raise OptionError("--penalty-weights takes a term and a number, such as age=0.")
    return {term.strip(): float(weight) for term, _, weight in pairs}


def _terms_in(texts: Sequence[str]) -> list[str]:
    # A comma inside brackets is part of a term, as in poly(age, 2).
    return [term.strip() for text in texts for term in re.split(r",(?![^([]*[)\]])", text)]


FLAG = Values("True or False", lambda value: isinstance(value, bool | np.bool_))
TRUTH = Values("True or False")
NAME = Values("a name", metavar="NAME")
NAMES = Values("a name or a list of names", metavar="NAMES", parse=list, repeats=True)
NAME_OR_ARRAY = Values("a name or an array", metavar="NAME")
NAMES_OR_ARRAYS = replace(NAMES, description="a name or an array, or a list of them")
TERMS = replace(NAMES, parse=_terms_in)
AUTO_OR_POSITIVE = word_or("auto", number("a number above 0", lambda value: value > 0))
SHARE_OF_ROWS = number(
    "above 0 and below 1, such as 0.2 for a fifth of the rows",
    lambda share: 0 <= share < 1,  # Zero sets no rows aside.
    "SHARE",
)
HOLDOUT = Values(
    f"{SHARE_OF_ROWS.description}, or a cut-off such as '2024-07-01'",
    _is_holdout,
    "SHARE|DATE",
    _number_or_text,
)
SEPARATOR = Values(
    "one sign such as ';', or 'comma', 'semicolon', 'tab', 'space' or 'spaces'",
    _is_separator,
    "SIGN",
)
HEADER = Values(
    "a line's number from 1, or 0 for none",
    lambda line: is_whole(line, 0) and not isinstance(line, bool | np.bool_),
    "LINE",
    int,
)
UNSEEN = one_of("average", "error", "empty", prefix="None, ")
ALPHAS = Values(
    f"a count from 1 to {MAX_ALPHAS:,}, or a list of so many numbers from 0",
    _are_alphas,
    "COUNT|NUMBERS",
    lambda text: int(text) if text.strip().isdecimal() else numbers_in(text),
)
FOLDS = Values(
    "a number of folds from 2, a scikit-learn splitter, or pairs of training and test rows",
    _are_folds,
    "COUNT",
    int,
)
PENALTY_WEIGHTS = Values("an array", None, "TERM=NUMBER", _weights_by_term, repeats=True)
SEED = Values("a whole number from 0, a NumPy generator or None", _is_seed, "SEED", int)


def checked_level(level: Any) -> float:
    """Return the level of an interval."""
    if not (is_number(level) and 0 < level < 1):
        raise OptionError(f"The level must be above 0 and below 1, such as 0.9, not {level!r}.")
    return float(level)


def levels_in(text: str) -> list[float | str]:
    return [part if ":" in part else float(part) for part in text.split(",")]


def _in_range(text: str) -> list[float]:
    """Count in decimals, so that 0.15 is just 0.15 and the last level is reached."""
    try:
        first, last, step = map(Decimal, text.split(":"))
        count = int((last - first) // step) + 1 if step > 0 and last >= first else 0
    except ArithmeticError, ValueError:
        count = 0
    if not 0 < count <= MAX_RANGE:
        raise OptionError(
            f"A range of quantiles is first:last:step, such as '0.05:0.95:0.05', with up to "
            f"{MAX_RANGE:,} levels, not {text!r}."
        )
    return [float(first + k * step) for k in range(count)]


def _as_meant(level: float) -> float:
    """Undo the rounding of arithmetic such as 3 * 0.05, which would show in columns' names."""
    short = round(level, 12)
    return short if abs(short - level) < min(1e-15, 1e-9 * level, 1e-9 * (1 - level)) else level


def checked_quantiles(quantile: Any) -> tuple[float, ...]:
    several = not isinstance(quantile, float | str) and np.iterable(quantile)
    levels: list[Any] = []
    for one in quantile if several else [quantile]:
        levels += _in_range(one) if isinstance(one, str) and ":" in one else [one]
    if not levels:
        raise OptionError("quantile is empty. Give at least one level between 0 and 1.")
    for level in levels:
        if not (is_number(level) and 0 < level < 1):
            is_percent = is_number(level) and 1 < level < 100
            hint = f" For {level}%, write {level / 100:g}." if is_percent else ""
            shown = level if isinstance(level, Real) else repr(level)
            raise OptionError(f"quantile must be above 0 and below 1, not {shown}.{hint}")
    levels = [_as_meant(float(level)) for level in levels]
    if len(set(levels)) < len(levels):
        repeated = next(level for level in levels if levels.count(level) > 1)
        raise OptionError(f"quantile lists {repeated} more than once.")
    return tuple(levels)
