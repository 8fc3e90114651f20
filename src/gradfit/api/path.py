"""`gradfit.path`."""

from dataclasses import replace
from typing import Any

from gradfit.api.estimators.reader import ArrayReader
from gradfit.api.penalty_path import Path
from gradfit.errors import OptionError, interruptible
from gradfit.options import ModelOptions, PenaltyOptions, Spec
from gradfit.solvers.solve import solve_path
from gradfit.text import listed

_OPTIONS = (
    *(name for name in PenaltyOptions.options() if name not in ("alpha", "cv", "one_se")),
    *ModelOptions.options(),
    *("standardize", "tol", "random_state", "n_jobs", "device"),
)


@interruptible()
def path(X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Path:
    """The penalised fit at each of many strengths, each started from the last.

    Parameters
    ----------
    X, y, sample_weight
        As in the estimators.
    alphas : int or list, default 100
        A count runs down from the smallest alpha that zeroes every slope.
    alpha_min_ratio : float, optional
        The last of them over the first: 1e-3, or 1e-2 with more columns than rows.
    **options
        The estimators' options for the loss and the penalty, such as `quantile` or `l1_ratio`.

    Examples
    --------
    >>> found = path([[1], [2], [3]], [3, 5, 7], alphas=[2, 1, 0], standardize=False)
    >>> found.coefs.round(9).tolist()
    [[0.0], [0.5], [2.0]]
    """
    if unknown := options.keys() - set(_OPTIONS):
        raise OptionError(
            f"path has no option {listed(sorted(unknown))}. Beside sample_weight, it takes "
            f"{', '.join(_OPTIONS)}."
        )
    spec, reader = Spec.of(alpha="cv", **options), ArrayReader()
    if len(spec.model.quantiles) > 1:
        raise OptionError("path takes one quantile.")
    rows, _ = reader._read(X, y, sample_weight, spec, reset=True)
    return Path.of(replace(solve_path(rows, spec), terms=reader._names))
