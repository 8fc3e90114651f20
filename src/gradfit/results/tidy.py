"""All the coefficients of a result as one long frame."""

import numpy as np
import pandas as pd

from gradfit.inference.coefficients import COLUMNS
from gradfit.results.curves import SIZE_COLUMNS, contributions, plain_coefficients
from gradfit.results.grouped_result import AnyResult, first_of
from gradfit.results.pools import Pooled
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats, Indices


def tidy_frame(result: AnyResult, level: float) -> tuple[pd.DataFrame, Indices]:
    """Return the frame, and the group of each of its rows."""
    pooled = Pooled([], result.results) if isinstance(result, Result) else result.pooled
    has_curves = any(fitted.recipe.smooths for fitted in pooled.others.values())
    columns = [*COLUMNS, *SIZE_COLUMNS] if has_curves else list(COLUMNS)
    parts = [([k], *_table(fitted, level, len(columns))) for k, fitted in pooled.others.items()]
    for pool, table in zip(pooled.pools, pooled.tables(level), strict=True):
        sizes = np.full((*table.shape[:-1], len(columns) - len(COLUMNS)), np.nan)
        parts.append((pool.groups.tolist(), pool.names, np.concatenate([table, sizes], axis=-1)))
    levels = [fit.quantile for fit in first_of(result).fits]
    terms, quantiles, groups = list[str](), list[float | None](), list[int]()
    for own, names, _ in parts:
        terms += names * len(levels) * len(own)
        quantiles += [quantile for quantile in levels for _ in names] * len(own)
        groups += np.repeat(own, len(levels) * len(names)).tolist()
    order = np.argsort(groups, kind="stable")
    numbers = np.concatenate([table.reshape(-1, len(columns)) for _, _, table in parts])
    labels = {
        "term": [terms[row] for row in order.tolist()],
        "quantile": np.array(quantiles, float)[order],
    }
    frame = pd.DataFrame(labels | dict(zip(columns, numbers[order].T, strict=True)))
    return frame, np.array(groups, np.int64)[order]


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
