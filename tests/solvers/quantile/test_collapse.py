import numpy as np
import pytest

import gradfit
from benchmarks.inputs import synthetic
from gradfit.rows import BandQuery, DenseRows
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.quantile import finish
from gradfit.solvers.quantile.collapse import solve_collapsed
from gradfit.solvers.quantile.lockstep import run_alone
from gradfit.solvers.quantile.program import QuantileProblem
from gradfit.solvers.quantile.smoothing import Collapsed, Guess
from tests.oracles import linear_program_loss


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
