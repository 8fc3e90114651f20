"""A synthetic table of wages, for the tests of combinations and effects."""

import numpy as np
import pandas as pd


def wages(n: int = 600, seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "exper": random.uniform(1, 40, n),
            "educ": random.normal(13, 2, n),
            "region": random.choice(["East", "North", "South"], n, p=[0.5, 0.3, 0.2]),
            "union": random.random(n) < 0.3,
            "firm": random.integers(0, 30, n),
            "w": random.uniform(0.2, 3, n),
            "hired": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.uniform(0, 900, n), "D"),
        }
    )
    logs = 0.06 * table.exper - 0.001 * table.exper**2 + 0.08 * table.educ + 0.2 * table.union
    logs += 0.03 * table.educ * (table.region == "South") + 0.01 * table.firm
    return table.assign(wage=np.exp(logs + random.normal(0, 0.3, n)))
