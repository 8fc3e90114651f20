"""A synthetic table with every kind of term, and a way to measure one term by predicting."""

import numpy as np
import pandas as pd

FORMULA = (
    "y ~ s(x) + s(lat, long, k=5) + s(z, by=kind, k=5) + s(shop) + s(clock, period=24, k=8) "
    "+ s(day, k=6) + slope + region"
)


def curved(n=1500, seed=0):
    """No row is in the north-east, and the shop `s00` stands out."""
    random = np.random.default_rng(seed)
    east, north = np.sort(random.uniform(size=(2, n)), axis=0)
    table = pd.DataFrame(
        {
            "x": random.uniform(0, 6, n),
            "lat": 57 - 2 * north,
            "long": 4 * east - 3,
            "z": random.uniform(size=n),
            "kind": random.choice(["a", "b"], n),
            "shop": [f"s{k:02}" for k in random.integers(20, size=n)],
            "clock": random.uniform(0, 24, n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(700, size=n), "D"),
            "slope": random.normal(size=n),
            "region": random.choice(["n", "s", "w"], n),
        }
    )
    table["y"] = (
        10
        + 3 * np.sin(table["x"])
        + 2 * north
        + table["z"] * (table["kind"] == "a")
        + 2 * (table["shop"] == "s00")
        + np.cos(table["clock"] * np.pi / 12)
        + 0.5 * table["slope"]
        + 0.4 * (table["region"] == "w")
        + random.normal(0, 0.3, n)
    )
    return table


def varying(model, table, **columns):
    """Predict, with a column for each fit, where only these columns differ from the first row."""
    rows = table.iloc[[0] * len(next(iter(columns.values())))].reset_index(drop=True)
    rows = rows.assign(**{name: np.asarray(values) for name, values in columns.items()})
    return pd.DataFrame(model.predict(rows, rearrange=False)).to_numpy()
