"""All the coefficients of a result as one long frame."""

import numpy as np
import pandas as pd

from gradfit.inference.coefficients import COLUMNS
from gradfit.results.curves import SIZE_COLUMNS, contributions, plain_coefficients
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats


def tidy_frame(result: AnyResult, level: float) -> tuple[pd.DataFrame, list[int]]:
    """Return the frame, and the group of each of its rows."""
    has_curves = any(fitted.recipe.smooths for fitted in result.results.values())
    columns = [*COLUMNS, *SIZE_COLUMNS] if has_curves else list(COLUMNS)
    tables, terms, quantiles, groups = [], list[str](), list[float | None](), list[int]()
    for k, fitted in result.results.items():
        names, table = _table(fitted, level, len(columns))
        tables.append(table.reshape(-1, len(columns)))
        terms += names * len(fitted.fits)
        quantiles += [fit.quantile for fit in fitted.fits for _ in names]
        groups += [k] * len(tables[-1])
    frame = pd.DataFrame(np.concatenate(tables), columns=columns)
    frame.insert(0, "term", terms)
    frame.insert(1, "quantile", np.array(quantiles, float))
    return frame, groups


def _table(result: Result, level: float, width: int) -> tuple[list[str], Floats]:
    """Return the names, and their numbers as fits × names × columns."""
    coefficients, parts = plain_coefficients(result), contributions(result)
    known = set(coefficients.names if parts else ())
    names = coefficients.names + [part.name for part in parts if part.name not in known]
    table = np.full((len(result.fits), len(names), width), np.nan)
    table[:, : len(coefficients.names), : len(COLUMNS)] = coefficients.table(level)
    for part in parts:
        table[:, names.index(part.name), len(COLUMNS) :] = np.transpose([part.df, part.importance])
    return names, table
