"""Help, and how the command line names options."""

import re

import pytest
from click.testing import CliRunner

import gradfit
from gradfit.cli.commands import app
from gradfit.cli.flags import error_with_flags, with_flags


def output_of(*arguments):
    return CliRunner().invoke(app, arguments).output


def test_the_common_options_come_first_under_a_heading():
    groups = output_of("fit", "--help").split("\n\n")
    first, *others = (group for group in groups if re.match(r"\w[\w ]*:\n  -", group))
    assert first.startswith("Common options:\n  -q, --quantile")
    assert "--solver" not in first
    assert max(group.count("\n  -") for group in (first, *others)) <= 16


@pytest.mark.parametrize("name", app.commands)
def test_help_lists_each_option_once(name):
    options = output_of(name, "--help").partition("Examples:")[2]
    listed = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", options)
    flags = [one.opts[-1] for one in app.commands[name].params if one.opts[-1].startswith("--")]
    assert sorted(listed) == sorted([*flags, "--help"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("--quantil", "--quantile"), ("--tau", "--quantile"), ("--epochs", "--max-iter")],
)
def test_a_wrong_flag_gets_the_nearest(typed, meant):
    assert output_of("fit", "a.csv", "y", typed, "1").endswith(f"Did you mean '{meant}'?\n")


def test_a_wrong_option_in_python_gets_one_name_and_no_list(homes):
    with pytest.raises(gradfit.OptionError) as caught:
        gradfit.fit(homes, "price", hold_out=0.2)
    assert str(caught.value) == "There is no option 'hold_out'. Did you mean 'holdout'?"


@pytest.mark.parametrize(
    ("message", "respelt"),
    [
        ("Give alpha='cv' as well.", "Give --alpha cv as well."),
        ("The file's years need first_year=1930.", "The file's years need --first-year 1930."),
        (
            "Use verbatim='Home town', or na=... if so.",
            "Use --verbatim 'Home town', or --na if so.",
        ),
        ("Use decimal=',' or standardize=False.", "Use --decimal , or --no-standardize."),
        ("The level 'run with alpha=1' is new.", "The level 'run with alpha=1' is new."),
        ("Use separator=... or header=...", "Use --separator or --header."),
        ("Write s(x, period=24).", "Write s(x, period=24)."),
    ],
)
def test_messages_name_flags_and_leave_other_text_alone(message, respelt):
    assert with_flags(message) == respelt


def test_an_error_about_options_names_flags_that_have_no_value():
    message = "holdout must be a share, not 'max_iter'. A year needs holdout_by."
    respelt = "--holdout must be a share, not 'max_iter'. A year needs --holdout-by."
    assert error_with_flags(gradfit.OptionError(message)) == respelt
    assert error_with_flags(gradfit.DataError(message)) == message
