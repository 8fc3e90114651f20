"""Updates that wait for their column are the updates that the dense kernel makes one by one."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.inputs import documents
from gradfit import LinearRegression
from gradfit.losses.families import HUBER
from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty
from gradfit.rows import (
    EpochSettings,
    epochs,
    rows_for,
)


@pytest.mark.parametrize("seed", range(32))
def test_an_epoch_is_the_dense_one(seed, monkeypatch):
    monkeypatch.setattr(epochs, "LAZY_STRETCH", 1000)
    (X, y), random = documents(403, 300, 8, seed), np.random.default_rng(seed)
    intercept, anchored, absolute, squared = (bool(seed >> k & 1) for k in range(4))
    X, width = (X if seed < 16 else X.tocsc().astype(np.float32)), 300 + intercept
    held = (np.arange(width) >= intercept) * random.integers(3, size=(3, width))
    penalty = Penalty(0.002 * absolute * held[0], 0.1 * squared * held[1] ** 5, held[2] == 2)
    coef, loss = 0.1 * random.normal(size=width), LossFunction(HUBER, width=0.1, factor=2.0)
    settings = EpochSettings(
        int(random.choice([1, 7])),
        0.05,
        random.random(width) * (random.random(width) < 0.9),
        random,
        anchor=0.004 * random.normal(size=width) if anchored else None,
        scale_last_batch=bool(random.integers(2)),
        penalty=penalty if seed % 16 > 1 else None,
        initial_change=0.01 * random.normal(size=width) if seed % 3 == 0 else None,
    )
    weights = random.integers(3, size=403) / 2
    found, expected = (
        rows_for(each, y, weights, intercept=intercept)
        .recentred(np.zeros(width), 0.0)
        .run_epoch(loss, coef, replace(settings, random=np.random.default_rng(0)))
        .change
        for each in (X, X.toarray())
    )
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.5, "l1_ratio": 0},
        {"alpha": 0.5, "l1_ratio": 0, "penalty_weights": np.arange(200) % 3},
        {"alpha": 1e-3, "l1_ratio": 0.5},
        {"momentum": 0.5},
    ],
    ids=lambda options: " ".join(options),
)
def test_a_given_rate_gives_the_dense_fit(standardize, solver, options):
    X, y = documents(500, 200, 10)
    X = X.tolil()
    X[:, 0], X[:, 1] = 3.0, 2 + np.random.default_rng(0).normal(size=(500, 1))
    model = LinearRegression(
        solver=solver, learning_rate=5e-4, max_iter=3, tol=0, standardize=standardize, **options
    )
    assert_allclose(*(model.fit(each, y).coef_.copy() for each in (X, X.toarray())), atol=1e-12)
