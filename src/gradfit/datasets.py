"""Synthetic example tables. `python -m gradfit.datasets` prints one as CSV."""

import sys

import numpy as np
lazy import pandas as pd

from gradfit.runtime.files import standardise_output


def homes(rows: int = 5000, seed: int = 0) -> pd.DataFrame:
    """Synthetic house sales. Prices spread more for larger homes, so the quantiles' slopes differ.

    Examples
    --------
    >>> list(homes().columns)
    ['id', 'sold', 'district', 'area', 'bedrooms', 'age', 'garden', 'price']
    """
    random = np.random.default_rng(seed)
    area = np.round(random.lognormal(4.6, 0.35, rows))
    bedrooms = np.clip(np.round(area / 35 + random.normal(0, 0.6, rows)), 1, None).astype(int)
    age, day = random.integers(0, 100, rows), random.integers(0, 730, rows)
    garden, district = random.random(rows) < 0.6, random.choice(4, rows, p=[0.2, 0.15, 0.35, 0.3])
    price = 40_000 + 2_100 * area + 6_000 * bedrooms - 450 * age + 18_000 * garden + 25 * day
    price += np.array([60_000, 85_000, 0, 20_000])[district] + 260 * area * (
        random.gamma(4, 0.5, rows) - 2
    )
    return pd.DataFrame(
        {
            "id": np.arange(10_001, 10_001 + rows),
            "sold": np.datetime64("2024-01-01") + day,
            "district": np.array(["Centre", "Harbour", "North", "West"])[district],
            "area": area,
            "bedrooms": bedrooms,
            "age": age,
            "garden": np.where(garden, "Yes", "No"),
            "price": np.round(price, -2),
        }
    )


if __name__ == "__main__":
    standardise_output()
    homes(*map(int, sys.argv[1:3])).to_csv(sys.stdout, index=False, lineterminator="\n")
