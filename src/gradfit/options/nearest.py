"""The option that a user most likely meant."""

from collections.abc import Iterable
lazy import difflib

from gradfit.errors import OptionError
from gradfit.text import listed

# These are what other tools call some of the options.
_OTHER_NAMES = {
    "q": "quantile",
    "tau": "quantile",
    "epochs": "max_iter",
    "lr": "learning_rate",
    "seed": "random_state",
    "subset": "where",
    "sample_weight": "weights",
    "fweights": "frequencies",
    "freq_weights": "frequencies",
    "cov_type": "se",
    "vcov": "se",
    "groupby": "by",
    "sep": "separator",
    "delimiter": "separator",
    "skiprows": "header",
    "na_values": "na",
    "test_size": "holdout",
}


def nearest_option(name: str, options: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(_OTHER_NAMES.get(name, name), list(options), 1, 0.75)
    return matches[0] if matches else None


def no_such_option(unknown: Iterable[str], options: Iterable[str], job: str = "") -> OptionError:
    names = sorted(unknown)
    nearest = nearest_option(names[0], options)
    advice = f"Did you mean {listed([nearest])}?" if nearest else "docs/options.md lists them."
    return OptionError(f"There is no option {listed(names)}{job and f' for {job}'}. {advice}")
