"""A synthetic table with every kind of column, and models of it with every kind of term."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import gradfit


def table(n=400, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    minutes = pd.to_timedelta(rng.integers(0, 3 * 365 * 1440, n), "min")
    rows = pd.DataFrame({
        "x": rng.uniform(0.5, 4 + seed, n).round(1),
        "z": rng.normal(0, 1 + seed, n),
        "k": rng.integers(-9, 10, n),
        "m": rng.integers(1, 5, n),
        "flag": rng.random(n) < 0.4,
        "at": pd.Timestamp("1968-06-01") + minutes,
        "day": pd.Timestamp("2024-02-27") + pd.to_timedelta(rng.integers(0, 4, n), "D"),
        "g": rng.choice(["North", "South", "East", "West"], n),
        "h": rng.choice(["a", "b", "c"], n),
        "code": rng.choice(["007", "12", "0300"], n),
    })  # fmt: skip
    signal = np.sin(rows["x"]) + rows["z"] * (rows["g"] == "North") / 3 + rows["m"] / 5
    target = np.exp(1 + signal / 2 + rng.normal(0, 0.2, n))
    rows = rows.astype({"k": "Int64", "m": "Int64", "flag": "boolean"})
    return rows.mask(rng.random(rows.shape) < gaps).assign(y=target)


def new_rows(n=150):
    """These go beyond the training rows, lack some values, and have some unknown levels."""
    rows = table(n, seed=1, gaps=0.05)
    rows.loc[::11, "g"], rows.loc[::13, "m"], rows.loc[::17, "code"] = "Centre", 7, "none"
    rows.loc[::19, "h"] = ""
    return rows


THREE = {"quantile": [0.5, 0.1, 0.9]}
FILL = {"missing": "fill"}
SMOOTHS = "s(x) + s(x, z, k=4) + s(z, by=h, k=4) + s(g) + s(at, k=5) + s(hour(at), period=24, k=5)"
MODELS = {
    "no terms": ("y ~ 1", {}),
    "columns": ("y ~ x + k + flag + at + g", {}),
    "no intercept": ("y ~ 0 + g + flag:x", {}),
    "arithmetic": (
        "y ~ I(k / m) + I(k // m) + I(k % m) + I(x % 0.3) + I(x // -0.1) + I(-k - -z)",
        {},
    ),
    "powers": ("y ~ I(k**2) + I(x^-0.5) + I(2**z) + I(k**m / 99) + I(+z * (x - (k - np.pi)))", {}),
    "functions": (
        "y ~ log(x) + floor(log2(m)) + log10(x + m) + log1p(x) + exp(z) + exp(-300 * x) + sqrt(x)"
        "+ abs(z) + sin(z) + cos(k) + tanh(z) + arcsinh(z) + floor(z) + ceil(x)",
        {"alpha": 0.01, "l1_ratio": 0},
    ),
    "extremes": ("y ~ minimum(x, z) + maximum(k, 0)", THREE),
    "conditions": (
        "y ~ I(1 <= x < 2.5) + I(k > 0 and z > 0) + I(flag or not k >= m) + I((k != 1) & (m == 2))"
        "+ I(g == 'North') + I(h not in ['a', 'q']) + I(at > '1970-01-01 12:00') + I(flag == 'n')",
        {},
    ),
    "levels": (
        "y ~ C(m) + C(code) + C(day) + C(flag) + C(floor(x)) + C(g, base='West') + C(z > 0)",
        {},
    ),
    "periods": (
        "y ~ i(k, flag, ref=[-1, 2]) + i(day, x, ref='2024-02-28') + i(g) + i(h, ref='b')",
        {},
    ),
    "filled periods": ("y ~ i(m, z, ref=[3, 1]) + i(g, flag, ref='North')", FILL),
    "interactions": ("y ~ g * h * x + flag:z + C(m):log(x) + poly(z, 2):h", {}),
    "transforms": ("y ~ center(x) + scale(log(x)) + poly(z, 8) + poly(k, 2, raw=True)", {}),
    "splines": (
        "y ~ bs(x, df=7) + cr(z, df=4) + bs(k, knots=[0], degree=0) + cr(at, 3, 'center'):h",
        {},
    ),
    "times": ("y ~ hour(at) + C(weekday(at)) + month(at) + dayofyear(at) + I(day - at)", {}),
    "effects": ("y ~ x | g^h + m + day^flag^code", {"quantile": 0.6}),
    "curves": (f"y ~ {SMOOTHS} + s(flag) + s(day, period=7)", THREE),
    "filled": ("y", THREE | {"categorical": "code"}),
    "filled choice": ("y", THREE | {"curves": True, "categorical": "code"}),
    "filled terms": (
        "y ~ g * h + log(x):flag + I(z * (g != 'East')) + month(at) + C(code) + C(m)",
        FILL,
    ),
    "filled curves": (f"y ~ {SMOOTHS}", FILL),
    "filled effects": ("y ~ x | g^h + m", FILL),
    "unfilled levels": ("y ~ x * g + h + C(m)", FILL),
    "unfilled effects": ("y ~ x | g^h + m", FILL),
    "averages": ("y ~ x * g + h | m^code", {"unseen": "average"}),
    "marked": ("y ~ k + C(m) + g", FILL | {"na": [-9, 4, "East"]}),
    "many quantiles": ("y ~ z + k + h", {"quantile": [k / 20 for k in range(19, 0, -1)]}),
    "groups": ("y ~ center(x) + h + bs(z, df=4)", THREE | {"by": "g"}),
    "unlike groups": ("y ~ s(k) + C(floor(2 * z)) + I(h == 'a')", {"by": ["m", "flag"]}),
    "filled groups": ("y", {"by": ["g", "day"], "features": ["x", "z", "h"]}),
    "mean of logs": ("log(y / x) ~ z + h", {}),
    "mean of roots": ("sqrt(y) - x ~ z + x", FILL | {"by": "h"}),
    "falling": ("-log1p(y) ~ z", THREE),
}


@cache
def model_of(name):
    formula, options = MODELS[name]
    rows = table(gaps=0.06 if name.startswith(("filled", "mean of roots")) else 0.0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return gradfit.fit(rows, formula, se=None, **options)
