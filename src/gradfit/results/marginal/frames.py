"""Frames with the columns of `tidy`: of combinations of terms, and of one group's effects."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gradfit.errors import GradfitError, GroupWarning, warn
from gradfit.inference.coefficients import COLUMNS
from gradfit.inference.combinations import Estimate, estimates
from gradfit.options import checked_level
from gradfit.results.curves import plain_coefficients, refuse_curves
from gradfit.results.grouped_result import AnyResult, GroupedResult
from gradfit.text import counted


def estimates_frame(result: AnyResult, given: Any, level: float) -> tuple[pd.DataFrame, list[int]]:
    """Return the frame, and the group of each of its rows."""
    level = checked_level(level)

    def of_group(k: int) -> list[Estimate]:
        group = result.results[k]
        refuse_curves(list(given.values()) if isinstance(given, Mapping) else given, group)
        return estimates(given, plain_coefficients(group), level)

    return frame_of(in_groups(result, result.results, of_group))


def frame_of(found: Mapping[int, Sequence[Estimate]]) -> tuple[pd.DataFrame, list[int]]:
    rows = [estimate for own in found.values() for estimate in own]
    numbers = np.array([row.numbers for row in rows]).reshape(-1, len(COLUMNS))
    frame = pd.DataFrame(numbers, columns=list(COLUMNS))
    frame.insert(0, "term", pd.array([row.term for row in rows], "str"))
    frame.insert(1, "quantile", np.array([row.quantile for row in rows], float))
    return frame, [k for k, own in found.items() for _ in own]


def in_groups[T](
    result: AnyResult, groups: Iterable[int], work: Callable[[int], T]
) -> dict[int, T]:
    """A group may lack a term or a level that others have. It is an error only if all fail."""
    found, errors = dict[int, T](), dict[int, GradfitError]()
    for k in groups:
        try:
            found[k] = work(k)
        except GradfitError as error:
            errors[k] = error
    for k, first in list(errors.items())[:1]:
        if not (found and isinstance(result, GroupedResult)):
            raise first
        warn(
            f"There is no answer for {counted(len(errors), 'group')}. For {result.name_of(k)}: "
            f"{first}",
            GroupWarning,
        )
    return found
