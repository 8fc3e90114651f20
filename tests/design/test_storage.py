"""One messy synthetic table gives the same terms and the same fit, however it is stored."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit

ROWS = 400
# A file that repeats the rows so often is past every size at which the reader changes its method.
REPEATS = 160
LEVELS = [
    ["North", "South", "Far East", "Côte d'Or"],
    ["AA", "Aa", "aa"],
    ["F", "N", "T"],
    ["+", "-"],
    ["EU", "NA", "AS"],
    ['5" pipe', "nut, large", "two\nlines"],
    ["1", "2", "3+"],
    ["none", "some", "many"],
]
CODES = [["1.1", "1.10", "1.2"], ["007", "07", "70"], [str(2**60 + k) for k in range(3)]]


def messy_table(random):
    """Its columns are the true values. Sorting by one makes some levels come only late."""

    def among(choices):
        return random.choice(choices[random.integers(len(choices))], ROWS)

    frame = pd.DataFrame(
        {
            "size": random.lognormal(7, 2, ROWS).round(2),
            "count": np.where(np.arange(ROWS) < ROWS - 1, random.poisson(3, ROWS), 2.5),
            "day": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(random.integers(900, size=ROWS), "D"),
            "flag": random.choice(["No", "Yes"], ROWS),
            "kind": among(LEVELS),
            "sort": among(LEVELS),
            "code": among(CODES),
            "y": random.standard_t(3, ROWS).round(3),
        }
    ).sort_values(random.choice(["kind", "flag", "code", "day"]), ignore_index=True)
    for name in random.choice(frame.columns, 3, replace=False):
        frame.loc[random.random(ROWS) < 0.05, name] = None
    return frame


def as_typed(frame, random):
    """The header and the rows of a CSV file, in one of the ways that people save them."""
    separator, mark = [(",", "."), (";", ","), ("\t", ".")][random.integers(3)]
    absent = random.choice(["", "n/a", "NULL", "#N/A"])
    form = random.choice(["%Y-%m-%d", "%d/%m/%Y", "%d%b%Y", "%m/%d/%y"])
    size = frame["size"].map(random.choice(["{:.2f}", "${:,.2f}"]).format, na_action="ignore")
    cells = frame.assign(
        size=size.str.translate(str.maketrans(".,", ",.")) if mark == "," else size,
        day=frame["day"].dt.strftime(str(form)),
        flag=frame["flag"].where(random.random(ROWS) < 0.9, frame["flag"].str.upper() + " "),
    )
    ending = random.choice(["\n", "\r\n"])
    text = cells.to_csv(
        sep=separator, decimal=mark, na_rep=absent, index=False, lineterminator=ending
    )
    header, _, rows = text.partition(ending)
    return "A synthetic table\n\n" * random.integers(2) + header + ending, rows


def on_one_line(terms):
    """In a typed file, a line break inside a cell is a space."""
    return [term.replace("\n", " ") for term in terms]


def by_hand(frame, missing):
    """Return the rows that are fitted, and their design, which has an intercept."""
    rows = frame.dropna(subset=None if missing == "drop" else "y")
    X = rows.assign(day=(rows["day"] - rows["day"].min()).dt.days).drop(columns="y")
    numbers = X.assign(flag=X["flag"].map({"No": 0, "Yes": 1})).select_dtypes("number")
    levels = X.drop(columns=numbers.columns).fillna("absent")
    gaps = numbers.isna().loc[:, numbers.isna().any()]
    columns = np.ones(len(X)), numbers.fillna(0), gaps, pd.get_dummies(levels, drop_first=True)
    return rows, np.column_stack(columns).astype(float)


@pytest.mark.parametrize(
    ("seed", "missing"),
    [*((seed, "drop") for seed in (*range(6), 9, 34, 48)), (0, "fill"), (3, "fill"), (5, "fill")],
)
def test_storage_and_size_never_change_the_meaning(seed, missing, write, tmp_path):
    frame = messy_table(random := np.random.default_rng(seed))
    header, rows = as_typed(frame, random)
    frame.to_parquet(parquet := tmp_path / "t.parquet", row_group_size=70)
    small, large = write(header + rows), write(header + rows * REPEATS, "large.csv")
    assert large.stat().st_size > 2_500_000
    complete, X = by_hand(frame, missing)
    expected = pd.Series(X @ np.linalg.lstsq(X, complete["y"])[0], complete.index)
    terms = on_one_line(gradfit.fit(frame, "y", categorical="code", missing=missing).terms)
    assert len(terms) + 1 == X.shape[1]
    for data, memory, repeats in [
        (frame, None, 1),
        (small, None, 1),
        (small, "30kB", 1),
        (large, None, REPEATS),
        (large, "16MB", REPEATS),
        (parquet, None, 1),
        (parquet, "30kB", 1),
        (dd.from_pandas(frame, 7), None, 1),
    ]:
        model = gradfit.fit(data, "y", categorical="code", missing=missing, memory=memory)
        assert on_one_line(model.terms) == terms
        assert (model.data.rows, model.data.rows_read) == (len(complete) * repeats, ROWS * repeats)
        for new in frame, data:
            predictions = np.asarray(model.predict(new, memory=memory))
            assert len(predictions) == ROWS * (1 if new is frame else repeats)
            assert_allclose(predictions[-ROWS:][complete.index], expected, atol=1e-8)
