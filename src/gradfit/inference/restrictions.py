"""From restrictions as people write them, such as `age = 2 * tenure`, to numbers."""

from contextlib import suppress
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import OptionError
from gradfit.inference.arithmetic import Arithmetic, groups_of, parse, unknown_term
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.wald import refuse_too_many
from gradfit.runtime.arrays import Floats
from gradfit.text import shown

_ZERO = Arithmetic([0.0], (0, 0))


class _Entry(NamedTuple):
    """One coefficient's part in a restriction."""

    fit: int
    term: int
    factor: float


def as_list(wanted: Any) -> list[Any]:
    """A user may name one term or several."""
    return list(wanted) if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]


def places_of(wanted: Any, names: list[str]) -> list[int]:
    if not (wanted := as_list(wanted)):
        raise OptionError("The list of terms is empty.")
    groups = groups_of(names, ", ".join(map(str, wanted)))
    for name in wanted:
        if name not in groups:
            raise unknown_term(str(name), names)
    return list(dict.fromkeys(j for name in wanted for j in groups[name]))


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
    names, quantiles = coefficients.names, coefficients.quantiles
    misread = OptionError(
        f"{shown(text)} is not a linear restriction. Write one such as 'age = 0' or "
        "'age - 2 * tenure = 1', with commas between several."
    )
    layers, values = list[list[_Entry]](), list[float]()
    parts = parse(text, coefficients, misread)
    # A chain such as a = b = 0 is an equation for each link.
    for left, right in (
        pair for sides in parts for pair in pairwise(sides + [_ZERO] * (len(sides) == 1))
    ):
        difference = Arithmetic([*left.steps, *right.steps, np.subtract], left.span)
        if not ((used := difference.mentions) and difference.is_linear):
            raise misread
        line, _ = difference.at([0.0] * len(used))
        if not np.isfinite([*line.slope, line.value]).all():
            raise misread
        if len({len(mention.places) for mention in used}) > 1:
            raise OptionError(
                f"In {shown(text)}, a group of terms can only go with another of its size."
            )
        fits = range(len(quantiles) if any(mention.fit is None for mention in used) else 1)
        terms = list(zip(used, line.slope, strict=True))
        for fit, j in product(fits, range(len(used[0].places))):
            layers.append([_Entry(fit if k is None else k, at[j], c) for (at, k, _), c in terms])
            values.append(-float(line.value))
        refuse_too_many(len(layers))
    matrix = np.zeros((len(layers), len(quantiles), len(names)))
    for layer, entries in zip(matrix, layers, strict=True):
        for entry in entries:
            layer[entry.fit, entry.term] += entry.factor
    return matrix, np.array(values)
