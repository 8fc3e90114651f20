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


def wages(people: int = 2000, seed: int = 0) -> pd.DataFrame:
    """A synthetic survey of wages over eight years. Hourly pay is rounded, and top-coded at 60.

    A year of school adds 0.08 to the log of the wage, and ability, which is not recorded, raises
    both. A reform in half of the states adds up to 0.06 from 2020.

    Examples
    --------
    >>> list(wages().columns)
    ['person', 'state', 'year', 'reform', 'female', 'college_near', 'educ', 'exper', 'wage']
    """
    random, years = np.random.default_rng(seed), np.arange(2016, 2024)
    ability, state = random.normal(size=people), random.integers(1, 41, people)
    female, college_near = random.integers(2, size=(2, people))
    educ = np.round(12 + 1.2 * ability + 1.5 * college_near + random.normal(size=people))
    person, year = np.repeat(np.arange(people), len(years)), np.tile(years, people)
    exper, reform = random.integers(0, 33, people)[person] + year - years[0], state[person] % 2
    log_wage = (1.6 + 0.08 * educ + 0.15 * ability - 0.12 * female + 0.002 * state)[person]
    log_wage += 0.04 * exper - 0.0007 * exper**2 + 0.02 * reform * np.clip(year - 2019, 0, 3)
    log_wage += random.normal(0, 0.02 * educ[person] - 0.06)
    return pd.DataFrame(
        {
            "person": person + 1,
            "state": state[person],
            "year": year,
            "reform": reform,
            "female": female[person],
            "college_near": college_near[person],
            "educ": educ[person].astype(int),
            "exper": exper,
            "wage": np.minimum(np.round(np.exp(log_wage)), 60),
        }
    )


if __name__ == "__main__":
    standardise_output()
    homes(*map(int, sys.argv[1:3])).to_csv(sys.stdout, index=False, lineterminator="\n")
