import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradfit
from benchmarks.inputs import synthetic
from gradfit.rows import BandQuery, DenseRows
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.quantile import finish, interior_point
from gradfit.solvers.quantile.collapse import solve_collapsed
from gradfit.solvers.quantile.lockstep import run_alone
from gradfit.solvers.quantile.program import QuantileProblem
from gradfit.solvers.quantile.smoothing import Collapsed, Guess
from tests.oracles import linear_program_loss, with_ones


@pytest.mark.parametrize("furthest", [0.01, 30.0])
def test_a_band_with_no_optimum_finds_the_rows_in_the_way(furthest, monkeypatch):
    """The step out of the band crosses no row at all, or more than can be brought back."""
    monkeypatch.setattr(finish, "FURTHEST", furthest)
    X, y = np.empty((4000, 0)), synthetic(4000, 1)[1]
    rows = DenseRows(X, y, intercept=True)
    ordered = np.sort(y) - rows.y_centre
    density = 200 / (ordered[1990] - ordered[1790])
    guess = Guess(ordered[1880:1881], np.array([[density]]), density, np.empty((0, 1)), 1.0, 1e-9)
    band = guess.band(200, 1)
    (found,) = rows.query_bands([BandQuery(band, 0.5, 4000)])
    far = np.delete(y - rows.y_centre - band.coef, found.near.positions)
    collapsed = Collapsed(band, found.near, np.array([np.sign(far).sum() / 2]))
    problem = QuantileProblem(rows, find_basis(rows), 0.5)
    candidate = run_alone(rows, solve_collapsed(problem, collapsed, guess, 400))
    assert candidate.result.loss == pytest.approx(linear_program_loss(X, y, 0.5), rel=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_alike_get_one_bandwidth(seed, monkeypatch):
    random, probes, query_bands = np.random.default_rng(seed), [], DenseRows.query_bands

    def recording(rows, queries):
        probes.extend(len(query.band.probes) for query in queries)
        return query_bands(rows, queries)

    monkeypatch.setattr(DenseRows, "query_bands", recording)
    X = random.standard_normal((200_000, 30))
    model = gradfit.QuantileRegression(0.5).fit(X, X.sum(axis=1) + random.standard_t(3, len(X)))
    assert model.converged_
    assert set(probes) == {0}


def recorded(monkeypatch, owner, name):
    """Return a list that gets the result of each call."""
    results, method = [], getattr(owner, name)

    def recording(*given):
        results.append(method(*given))
        return results[-1]

    monkeypatch.setattr(owner, name, recording)
    return results


def assert_is_a_quantile(X, y, quantile, model):
    """At an optimum, the rows on the fit balance all the others with slopes of the loss."""
    design, residuals = with_ones(X), y - model.predict(X)
    on_fit = np.argsort(abs(residuals))[: design.shape[1]]
    slopes = quantile - (residuals < 0)
    slopes[on_fit] = 0
    duals = np.linalg.solve(design[on_fit].T, -slopes @ design)
    assert model.converged_
    assert_allclose(residuals[on_fit], 0, atol=1e-9)
    assert quantile - 1 <= duals.min() <= duals.max() <= quantile


@pytest.mark.parametrize("quantile", [0.5, 0.9, 0.002])
def test_quick_passes_take_the_place_of_wide_bands(quantile, monkeypatch):
    monkeypatch.setattr(DenseRows, "traits", DenseRows.traits._replace(pass_share=1 / 50))
    bands = recorded(monkeypatch, DenseRows, "query_bands")
    X, y = synthetic(1_000_000, 20)
    assert_is_a_quantile(X, y, quantile, gradfit.QuantileRegression(quantile).fit(X, y))
    assert 0 < len(bands[-1][0].near) < np.sqrt(X.size)


@pytest.mark.parametrize("quantile", [0.001, 0.999])
def test_a_far_tail_takes_few_steps_on_the_sample(quantile, monkeypatch):
    monkeypatch.setattr(interior_point, "SMALL_STEP", 0)  # Each step then has its own call.
    steps = recorded(monkeypatch, interior_point.TileSteps, "advance")
    X, y = synthetic(1_000_000, 10)
    assert_is_a_quantile(X, y, quantile, gradfit.QuantileRegression(quantile).fit(X, y))
    assert 0 < len(steps) < 18


def test_a_band_is_proved_on_all_the_rows_if_the_sample_is_not_enough(monkeypatch):
    fallbacks = recorded(monkeypatch, DenseRows, "aggregate")
    X, y = synthetic(1_000_000, 10)
    model = gradfit.QuantileRegression(0.999, tol=1e-11).fit(X, y)
    assert_is_a_quantile(X, y, 0.999, model)
    assert not fallbacks
