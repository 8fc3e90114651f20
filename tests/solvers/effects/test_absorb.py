import numpy as np
import pytest

import gradfit
from gradfit.options import Spec
from gradfit.solvers.effects import interior_point, layout, quantile, reduced
from gradfit.solvers.effects.absorb import absorb
from tests.oracles import pinball_loss
from tests.panels import (
    Panel,
    effects_of,
    least_pinball_loss,
    least_squares_residuals,
    random_panel,
)


def fitted(panel, **options):
    return absorb(panel.rows, panel.effects, Spec.of(**options)).fitted.fits[0]


def jobs(seed=0, workers=1500, firms=1200, years=6):
    """There are too many firms for the border, and they fall into many sets."""
    random = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(workers * years), years)
    moves = (random.random(len(year)) < 0.25) | (year == 0)
    firm = random.integers(firms, size=len(year))[np.flatnonzero(moves)][moves.cumsum() - 1]
    both = random.normal(size=workers)[worker] + random.normal(size=firms)[firm]
    X = random.normal(size=(len(year), 2)) + both[:, None]
    y = X @ [1.0, -2.0] + both + year + random.standard_t(4, len(year))
    return Panel(X, y, None, effects_of(worker, firm, year))


@pytest.fixture(params=[(1000, 50), (0, 50), (0, 0)], ids=["dense", "graph and border", "graph"])
def any_route(request, monkeypatch):
    """Send small panels the ways that large ones go."""
    monkeypatch.setattr(layout, "MAX_DENSE", request.param[0])
    monkeypatch.setattr(layout, "MAX_BORDER", request.param[1])
    monkeypatch.setattr(layout, "STEEP_DENSE", 60)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.usefixtures("any_route")
def test_least_squares_has_the_residuals_of_a_design_with_dummies(seed):
    panel = random_panel(seed)
    fit, expected = fitted(panel), least_squares_residuals(panel)
    assert fit.converged
    np.testing.assert_allclose(panel.residuals(fit), expected, atol=1e-7 * panel.y.std())


@pytest.mark.parametrize("seed", range(25, 50))
@pytest.mark.usefixtures("any_route")
def test_an_exact_quantile_has_the_loss_of_the_linear_program(seed):
    panel, level = random_panel(seed), [0.5, 0.1, 0.25, 0.9, 0.02][seed % 5]
    fit, weights = fitted(panel, quantile=level), panel.row_weights
    loss, least = (
        pinball_loss(panel.residuals(fit), level, weights),
        least_pinball_loss(panel, level),
    )
    allowed = 1e-9 * max(least, 1e-6 * weights @ abs(panel.y))
    assert fit.converged
    assert loss <= least + allowed
    assert abs(fit.loss * weights.sum() - loss) <= allowed


@pytest.mark.parametrize("level", [0.5, 0.75])
def test_a_sparse_graph_of_firms_is_certified_at_the_linear_programs_loss(level):
    panel = jobs()
    found = absorb(panel.rows, panel.effects, Spec.of(quantile=level))
    (fit,), (duals,) = found.fitted.fits, found.duals
    assert fit.converged
    assert pinball_loss(panel.residuals(fit), level) == pytest.approx(
        least_pinball_loss(panel, level), rel=1e-9
    )
    assert level - 1 <= duals.min() <= duals.max() <= level
    np.testing.assert_allclose(duals @ panel.dummies, 0, atol=1e-9)
    np.testing.assert_allclose(duals @ panel.X, 0, atol=1e-8)


def test_three_effects_past_the_limit_are_refused_only_for_an_exact_quantile():
    random = np.random.default_rng(0)
    effects = effects_of(*(random.permutation(60_000) // 10 for _ in range(3)))
    panel = Panel(random.normal(size=(60_000, 1)), random.normal(size=60_000), None, effects)
    assert fitted(panel).converged
    assert fitted(panel, quantile=0.5, smoothing="gaussian").converged
    with pytest.raises(
        gradfit.DataError, match=r"6,000 levels, and beside these two the limit is 4,681"
    ):
        fitted(panel, quantile=0.5)


def test_the_number_of_threads_changes_no_bit():
    panel, fits = jobs(workers=40_000, firms=3000), []
    for n_jobs in 1, 3:
        (rows := panel.rows).n_jobs = n_jobs
        fits.append(absorb(rows, panel.effects, Spec.of(quantile=0.3)).fitted.fits[0])
    assert fits[0].converged
    for one, other in zip(*((fit.coef, *fit.effects) for fit in fits), strict=True):
        np.testing.assert_array_equal(one, other)


def test_a_quantile_that_stops_early_has_a_gap_that_covers_its_excess(monkeypatch):
    monkeypatch.setattr(interior_point, "MAX_STEPS", 6)
    monkeypatch.setattr(quantile, "FIT_ROUNDS", 1)
    panel = jobs(workers=200, firms=30)
    with pytest.warns(gradfit.ConvergenceWarning, match="could not be certified"):
        fit = fitted(panel, quantile=0.75)
    excess = pinball_loss(panel.residuals(fit), 0.75) / least_pinball_loss(panel, 0.75) - 1
    assert not fit.converged
    assert 1e-8 < excess <= fit.gap


def test_duals_that_do_not_balance_prove_nothing(monkeypatch):
    """The signs of any residuals close the gap, and only their imbalance gives them away."""

    def stay(design, y, weights, level, goal):
        return design.zeros(), level - (y <= 0)

    monkeypatch.setattr(quantile, "central_path", stay)
    with pytest.warns(gradfit.ConvergenceWarning):
        assert fitted(jobs(workers=200, firms=30), quantile=0.75).gap > 0.01


def test_least_squares_that_stops_early_is_not_converged(monkeypatch):
    monkeypatch.setattr(reduced, "MAX_ITERATIONS", 2)
    with pytest.warns(gradfit.ConvergenceWarning, match="could not be certified"):
        assert not fitted(jobs()).converged


def test_a_factor_that_outgrows_its_room_is_made_again(monkeypatch):
    panel = jobs()._replace(
        effects=effects_of(*np.random.default_rng(1).integers(1100, size=(2, 9000)))
    )
    expected = fitted(panel)
    monkeypatch.setattr(reduced, "FILL", 1)
    np.testing.assert_array_equal(fitted(panel).coef, expected.coef)


def test_wild_outliers_move_a_median_no_more_than_mild_ones():
    panel = jobs(workers=300, firms=20, years=7)
    rows = np.arange(3, len(panel.y), 210)
    coefs = []
    for size in 1e3, 1e13:
        (y := panel.y.copy())[rows] = size
        coefs.append(fitted(panel._replace(y=y), quantile=0.5).coef)
    np.testing.assert_allclose(*coefs, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.3}])
@pytest.mark.parametrize("slopes", [[0.0, 0.0], [1.0, -2.0]])
def test_a_perfect_fit_is_certified(options, slopes):
    panel = jobs()
    y = panel.X @ slopes + np.sqrt(panel.effects.codes[0]) - panel.effects.codes[1]
    fit = fitted(panel._replace(y=y), **options)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, slopes, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.3}])
def test_columns_that_the_effects_span_are_left_out_but_a_faint_one_is_kept(options):
    panel = jobs()
    worker, firm, year = panel.effects.codes
    x, z = panel.X.T
    X = np.column_stack([np.sin(firm) + year, x, x - np.cos(firm), 1e6 * np.sin(worker) + z])
    found = absorb(panel._replace(X=X).rows, panel.effects, Spec.of(**options))
    assert found.fitted.redundant.tolist() == [True, False, True, False]
    np.testing.assert_allclose(
        found.fitted.fits[0].coef[[1, 3]], fitted(panel, **options).coef, rtol=1e-5
    )


def test_a_gpu_is_refused_with_what_to_use():
    with pytest.raises(gradfit.OptionError, match="device='cpu'"):
        fitted(jobs(workers=20, firms=3), device="cuda")


def test_singletons_are_found_in_turn():
    # Row 0 is alone in its worker, which leaves row 1 alone in its firm, and then row 2.
    effects = effects_of([0, 1, 1, 2, 2, 3, 3], [0, 0, 1, 1, 2, 1, 2])
    panel = Panel(np.empty((7, 0)), np.arange(7.0) ** 2, None, effects)
    found = absorb(panel.rows, effects, Spec.of())
    assert found.singletons.tolist() == [True] * 3 + [False] * 4


def test_a_row_that_joins_two_sets_is_predicted_alike_in_any_order_of_the_levels():
    worker, firm = np.array([[0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 0, 1, 2, 3, 2, 3]])
    y, predictions = np.random.default_rng(0).normal(size=8), []
    for order in np.arange(4), np.array([3, 2, 0, 1]):
        fit = fitted(Panel(np.empty((8, 0)), y, None, effects_of(worker, order[firm])))
        assert fit.effects[1][0] == 0
        predictions.append(fit.effects[0][0] + fit.effects[1][order[3]])
    assert predictions[0] == pytest.approx(predictions[1])
