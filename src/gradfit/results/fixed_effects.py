"""The values of a result's fixed effects, as a tidy frame."""

from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradfit.design.terms.effect import Effect
from gradfit.results.grouped_result import AnyResult
from gradfit.runtime.arrays import Indices


def effects_frame(result: AnyResult) -> tuple[pd.DataFrame, Indices]:
    """Return a row for each level at each quantile, as `tidy` orders them, and each row's group."""
    names, groups, quantiles = list[str](), list[int](), list[float | None]()
    levels, estimates = [np.empty(0, object)], [np.empty(0)]
    for k, fitted in result.results.items():
        effects = fitted.recipe.effects
        levels += list(map(_levels_of, effects)) * len(fitted.fits)
        estimates += (values for fit in fitted.fits for values in fit.effects)
        for fit, effect in product(fitted.fits, effects):
            names.append(effect.text)
            groups.append(k)
            quantiles.append(fit.quantile)
    counts = np.array(list(map(len, estimates[1:])), int)
    columns = {
        "effect": pd.array(names, "str").take(np.arange(len(names)).repeat(counts)),
        "level": pd.Series(np.concatenate(levels), dtype=object, copy=False),
        "quantile": np.array(quantiles, float).repeat(counts),
        "estimate": np.concatenate(estimates),
    }
    return pd.DataFrame(columns, copy=False), np.array(groups, int).repeat(counts)


def _levels_of(effect: Effect) -> NDArray[np.object_]:
    """Dates become timestamps, and a combination becomes a tuple."""
    parts = [
        np.array(pd.DatetimeIndex(part), object) if part.dtype.kind == "M" else part.astype(object)
        for part in effect.labels().values()
    ]
    if len(parts) == 1:
        return parts[0]
    return np.fromiter(zip(*parts, strict=True), object, effect.count)
