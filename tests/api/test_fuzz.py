"""Whatever gradfit parses itself gives a result or a clear error, in little time and memory.

`GRADFIT_FUZZ=50 pytest tests/test_fuzz.py` tries fifty times as many inputs.
"""

import json
import os
import random
import time
import tracemalloc
import warnings
from contextlib import contextmanager, suppress

import pytest

import gradfit

SEEDS = range(4 * int(os.environ.get("GRADFIT_FUZZ", "1")))
ODD = "| |NA|-|.|,|;|\"|'|\t|\n|\r|\0|\ufeff|\u200b|é|²|٣|Total|mean|Yes|n|12:00|1/1/1|31/02/2024"
NUMBERS = "1e999|-1e-999|1e308|inf|0x1F|1,234|1.234|1.2.3|(5)|5%|$|€ 3|--1|1e|9999-12-31|0001-01-01"
CELLS = [*ODD.split("|"), *NUMBERS.split("|"), "9" * 400, "a" * 5000]
SIGNS = "+ + + - * : ** / ^ ( ( ) ) , ~ | . ` ' \" [ ] { } = == < 0 1 2 -1 1e308 100 101 % & \\ #"
NAMES = "area age district garden sold price log( I( C( poly( bs( cr( scale( Q( exp( df= base= np."
WORDS = f"{SIGNS} {NAMES} degree= knots=[ None True 'North' __import__( lambda: .x if".split()
FORMULA = "log( price ) ~ bs( area , df= 4 ) * garden + C( district ) + poly( age , 2 )"
VALUES = [
    None,
    True,
    0,
    -1,
    2,
    10**9,
    10**30,
    1e308,
    -0.5,
    "",
    "x",
    "a" * 999,
    "log(",
    [],
    [0],
    [[]],
    {},
]


@contextmanager
def within_caps():
    tracemalloc.start()
    began = time.process_time()
    try:
        with suppress(gradfit.GradfitError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
        assert tracemalloc.get_traced_memory()[1] < 500e6
        assert time.process_time() - began < 120  # With room for a kernel to compile.
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def table():
    return gradfit.datasets.homes(80)


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    path, models = tmp_path_factory.mktemp("model") / "m.json", []
    for options in (
        {"quantile": [0.3, 0.7], "calibrate": 0.2, "holdout": 0.1},
        {"alpha": "cv", "alphas": 3},
        {"solver": "batch", "cluster": "bedrooms"},
    ):
        gradfit.fit(
            table, "log(price) ~ bs(area, df=4) + garden:age + district + sold", **options
        ).save(path)
        models.append(path.read_text())
    curves = "price ~ s(area, age, k=3) + s(sold, by=garden, k=3) + s(district) + month(sold)"
    gaps = table.assign(age=table["age"].mask(table["age"] < 10))
    gradfit.fit(gaps, curves, quantile=[0.3, 0.7], missing="fill").save(path)
    models.append(path.read_text())
    gradfit.fit(table, "log(price) ~ area + district", by="garden", calibrate=0.2).save(path)
    return [*models, path.read_text()]


@pytest.mark.parametrize("seed", SEEDS)
def test_tables(seed, table, write):
    choose = random.Random(seed)
    for _ in range(12):
        rows = [line.split(",") for line in table.to_csv(index=False).splitlines()]
        for _ in range(choose.choice([1, 2, 5, 40])):
            row = rows[choose.choice([0, 1, -1, choose.randrange(len(rows))])]
            place = choose.randrange(len(row))
            row[place] = choose.choice(["", row[place]]) + choose.choice(CELLS)
        text = "\n".join(map(choose.choice(",;\t").join, rows))
        path = write(text[: choose.choice([None, choose.randrange(len(text))])])
        with within_caps():
            model = gradfit.fit(path, "price", memory=choose.choice([None, "10kB"]))
            str(model.summary())
            model.predict(path, unseen="empty")
        with within_caps():
            models = gradfit.fit(path, "price", by="district", memory=choose.choice([None, "10kB"]))
            str(models.summary())
            models.predict(path, unseen="empty")


@pytest.mark.parametrize("seed", SEEDS)
def test_formulas(seed, table):
    choose = random.Random(seed)
    for _ in range(40):
        words = FORMULA.split()
        for _ in range(choose.choice([1, 1, 2, 6])):
            place = choose.randrange(len(words))
            words[place : place + choose.randrange(2)] = [choose.choice(WORDS)] * choose.choice(
                [1, 1, 1, 300]
            )
        with within_caps():
            gradfit.fit(table, " ".join(words)).predict(table)


def _places(node):
    keys = node if isinstance(node, dict) else range(min(len(node), 3))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


@pytest.mark.parametrize("seed", SEEDS)
def test_model_files(seed, saved, table, write):
    choose = random.Random(seed)
    for _ in range(40):
        content = json.loads(choose.choice(saved))
        node, key = choose.choice(list(_places(content)))
        node[key] = choose.choice(VALUES)
        if choose.random() < 0.2:
            del node[key]
        with within_caps():
            model = gradfit.load(write(json.dumps(content), "m.json"))
            str(model.summary()), model.tidy(), model.formula
            for one in model.values() if isinstance(model, gradfit.GroupedModel) else [model]:
                _ = one.history_, one.path_
            model.predict(table), model.evaluate(table), model.predict_interval(table, 0.4)
