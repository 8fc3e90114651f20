"""A synthetic panel with endogenous columns and instruments, and textbook formulas for it."""

import numpy as np
import pandas as pd


def wages(n=1500, seed=0):
    """`d` and `e` share noise with `y`. The instruments are `z1`, `z2`, `z3` and `lottery`."""
    random = np.random.default_rng(seed)
    worker, firm = random.integers(n // 6, size=n), random.integers(40, size=n)
    ability, pay = random.normal(size=n // 6)[worker], random.normal(size=40)[firm]
    x, z1, z2, z3, shock, own, other = random.normal(size=(7, n))
    lottery, region = random.integers(4, size=n), random.integers(3, size=n)
    d = 0.6 * z1 + 0.3 * z2 + 0.4 * lottery + 0.5 * x + ability + shock + own
    e = 0.5 * z3 - 0.3 * z1 + 0.2 * x + pay + (0.5 * shock + other) * (1 + np.abs(z2))
    noise = (shock + random.normal(size=n)) * (1 + np.abs(z1) / 2)
    columns = {"x": x, "d": d, "e": e, "z1": z1, "z2": z2, "z3": z3, "worker": worker, "firm": firm}
    return pd.DataFrame(
        {
            "y": 1 + 0.7 * d - 0.4 * e + x + 0.3 * region + ability + pay + noise,
            **columns,
            "lottery": np.array(list("abcd"))[lottery],
            "region": np.array(["east", "north", "south"])[region],
            "w": random.uniform(0.3, 3, n),
        }
    )


def fitted_values(Z, X):
    return Z @ np.linalg.lstsq(Z, X)[0]


def two_stage(y, X, Z):
    """Return the coefficients and their HC1 covariance. `Z` includes the controls."""
    projected = fitted_values(Z, X)
    coef = np.linalg.lstsq(projected, y)[0]
    influence = np.linalg.pinv(projected) * (y - X @ coef)
    return coef, influence @ influence.T * len(y) / (len(y) - X.shape[1])
