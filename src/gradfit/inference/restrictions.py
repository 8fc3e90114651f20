"""From restrictions as people write them, such as `age = 2 * tenure`, to numbers."""

import difflib
import re
from contextlib import suppress
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.utils.constraints import LinearConstraints

from gradfit.errors import OptionError
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.wald import refuse_too_many
from gradfit.runtime.arrays import Floats
from gradfit.text import listed, shown

MAX_LENGTH = 20_000
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class _Entry(NamedTuple):
    """One coefficient's part in a restriction."""

    fit: int
    term: int
    factor: float


def groups_of(names: list[str]) -> dict[str, list[int]]:
    """Map each term to its place, and each category or spline to the places of its parts."""
    groups: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        groups.setdefault(re.sub(r"(?s)\[.*?\](?=:|$)", "", name), []).append(j)
    return groups | {name: [j] for j, name in enumerate(names)}


def as_list(wanted: Any) -> list[Any]:
    """A user may name one term or several."""
    return list(wanted) if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]


def places_of(wanted: Any, names: list[str]) -> list[int]:
    groups = groups_of(names)
    if not (wanted := as_list(wanted)):
        raise OptionError("The list of terms is empty.")
    for name in wanted:
        if name not in groups:
            raise _unknown(str(name), names)
    return list(dict.fromkeys(j for name in wanted for j in groups[name]))


def _unknown(name: str, names: list[str]) -> OptionError:
    nearest = difflib.get_close_matches(name[:200], groups_of(names), n=1)
    advice = (
        f"Did you mean {shown(nearest[0])}?"
        if nearest
        else f"It has {listed(names, 30) or 'none'}."
    )
    return OptionError(f"The model has no term {shown(name)}. {advice}")


def restrictions_from(
    given: Any, values: Any, coefficients: Coefficients
) -> tuple[Floats, Floats, str]:
    """Return the restrictions × fits × names matrix, its values, and the hypothesis in words."""
    if not coefficients.names:
        raise OptionError("The model has no coefficient to test.")
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        if np.any(values):
            raise OptionError("Write the values into the restrictions, as in 'age = 1'.")
        text = ", ".join(texts)
        return *_parsed(text, coefficients), text
    size = coefficients.estimates.size
    with suppress(TypeError, ValueError):
        matrix = np.array(given, np.float64, ndmin=2)
        sums = np.broadcast_to(np.asarray(values, np.float64), len(matrix))
        if matrix.shape[1:] == (size,) and np.isfinite(matrix.sum() + sums.sum()):
            return matrix.reshape(-1, *coefficients.estimates.shape), sums, "The restrictions"
    raise OptionError(
        f"Restrictions must be text, or rows of {size} numbers with one value for each row."
    )


def _parsed(text: str, coefficients: Coefficients) -> tuple[Floats, Floats]:
    """Parse restrictions. One that names no quantile with `@` holds at every fit."""
    if len(text) > MAX_LENGTH:
        raise OptionError(f"The restrictions are longer than {MAX_LENGTH:,} characters, the limit.")
    names, quantiles = coefficients.names, coefficients.quantiles
    groups, mentions = groups_of(names), []

    def placeholder(match: re.Match[str]) -> str:
        if match["other"] and match["other"][0] in "<>!":
            raise OptionError(f"Only equalities can be tested, and {shown(text)} is not one.")
        if match["other"] and match["other"].strip("`") in coefficients.effects:
            raise OptionError(
                f"{shown(match['other'])} is a fixed effect. Its levels have no standard errors, "
                "so they cannot be tested."
            )
        if match["other"]:
            raise _unknown(match["other"].strip("`"), names)
        if match["name"] is None:
            return np.format_float_positional(float(match[0]))  # formulaic reads no exponents.
        place = None if match["level"] is None else coefficients.place_of(float(match["level"]))
        mentions.append((coefficients.fitted(groups[match["name"]]), place))
        return f" v{len(mentions) - 1} "

    known = "|".join(map(re.escape, sorted(groups, key=len, reverse=True)))
    # A name that looks like a number needs its backticks.
    pattern = (
        rf"{_NUMBER}(?=\s*(?:[-+*/=,)]|$))|`?(?P<name>{known})(?![\w\[(:])`?(?:\s*@\s*(?P<level>{_NUMBER}))?"
        r"|(?P<other>`[^`]*`|[^-+*/=,()\s][^-+*/=,]*?(?=\s*(?:[-+*/=,]|$)))"
    )
    layers, values = list[list[_Entry]](), list[float]()
    parts = (
        part.replace("==", "=").split("=") for part in re.sub(pattern, placeholder, text).split(",")
    )
    # A chain such as a = b = 0 is an equation for each link.
    for left, right in (
        pair for sides in parts for pair in pairwise(sides + ["0"] * (len(sides) == 1))
    ):
        part = f"({left}) - ({right})" if left.strip() and right.strip() else ""
        numbers = [int(number) for number in re.findall(r"v(\d+)", part)]
        factors, value = _linear(part, numbers, text)
        used = [mentions[number] for number in numbers]
        if len({len(places) for places, _ in used}) > 1:
            raise OptionError(
                f"In {shown(text)}, a group of terms can only go with another of its size."
            )
        fits = range(len(quantiles) if any(k is None for _, k in used) else 1)
        terms = list(zip(used, factors, strict=True))
        for fit, j in product(fits, range(len(used[0][0]))):
            layers.append([_Entry(fit if k is None else k, at[j], c) for (at, k), c in terms])
            values.append(value)
        refuse_too_many(len(layers))
    matrix = np.zeros((len(layers), len(quantiles), len(names)))
    for layer, entries in zip(matrix, layers, strict=True):
        for entry in entries:
            layer[entry.fit, entry.term] += entry.factor
    return matrix, np.array(values)


def _linear(part: str, numbers: list[int], text: str) -> tuple[list[float], float]:
    try:
        parsed = LinearConstraints.from_spec(part, [f"v{number}" for number in numbers])
        (factors,), (value,) = parsed.constraint_matrix, parsed.constraint_values
        if numbers and np.isfinite([*factors, value]).all():
            return factors.tolist(), float(value)
    except Exception:  # formulaic raises many kinds, in terms of the placeholders.
        pass
    raise OptionError(
        f"{shown(text)} is not a linear restriction. Write one such as 'age = 0' or "
        "'age - 2 * tenure = 1', with commas between several."
    )
