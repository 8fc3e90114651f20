"""Each option is declared once, and every interface agrees with the declaration."""

import dataclasses
import inspect

import numpy as np
import pytest

import gradfit
from gradfit.cli.commands import app
from gradfit.options import Method, Spec
from gradfit.options.spec import OPTIONS

INTERFACES = [gradfit.fit, gradfit.LinearRegression, gradfit.QuantileRegression]


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_signature_has_the_declared_defaults_and_help(interface):
    parameters = inspect.signature(interface).parameters
    assert parameters.keys() - OPTIONS.keys() <= {"data", "target", "options", "warm_start"}
    text = " ".join(inspect.getdoc(interface).split())
    for name in parameters.keys() & OPTIONS.keys():
        assert OPTIONS[name].python_help in text
        if (interface, name) != (gradfit.QuantileRegression, "quantile"):
            assert parameters[name].default == OPTIONS[name].default


def test_the_estimators_take_every_option_that_needs_no_table():
    taken = {*gradfit.LinearRegression().get_params(), *gradfit.QuantileRegression().get_params()}
    assert OPTIONS.keys() - taken <= inspect.signature(gradfit.fit).parameters.keys()


def test_the_command_takes_every_option_that_can_be_typed():
    typed = {parameter.name for parameter in app.commands["fit"].params}
    assert OPTIONS.keys() - typed == {"callback", "record_updates", "trace"}


@pytest.mark.parametrize(
    ("given", "method"),
    [
        ({}, Method.DIRECT),
        ({"quantile": 0.3, "alpha": 1}, Method.DIRECT),
        ({"loss": "absolute"}, Method.DIRECT),
        ({"loss": "huber"}, Method.DESCENT),
        ({"quantile": 0.3, "smoothing": "gaussian"}, Method.DESCENT),
        ({"solver": "sgd"}, Method.DESCENT),
        ({"learning_rate": 0.1}, Method.TEXTBOOK),
    ],
)
def test_the_method(given, method):
    assert Spec.of(**given).method is method


def test_a_spec_is_frozen_and_a_change_is_checked():
    spec = Spec.of(quantile=0.5, random_state=np.random.default_rng(3))
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.solver.tol = 1
    with pytest.raises(gradfit.OptionError, match="cannot go with loss='huber'"):
        spec.replace(loss="huber")
    assert spec.replace(n_jobs=1).run.seed == spec.run.seed


def test_an_estimator_checks_an_option_that_equals_a_valid_one():
    X, y = [[1], [2], [3]], [3, 5, 8]
    gradfit.LinearRegression(fit_intercept=True).fit(X, y)
    with pytest.raises(gradfit.OptionError, match="fit_intercept must be True or False"):
        gradfit.LinearRegression(fit_intercept=1).fit(X, y)
