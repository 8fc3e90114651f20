"""Whether the parts of a model file agree with one another.

Each check raises `ValueError`, and names the place of the damage as msgspec does.
"""

import math
from itertools import pairwise

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.results.file_format import schema

# A root that leaves out its rows of zeros may have this many numbers once they are put back.
MAX_ROOT_VALUES = 1 << 28


def check_model(model: schema.Model, levels: list[int]) -> None:
    """The recipe is checked apart, as it is decoded. Its fixed effects have so many `levels`."""
    if len(model.fits) != max(len(_quantiles(model)), 1):
        raise ValueError("no fits, or several that are not quantiles - at `$.fits`")
    if model.inference:
        width = len(model.terms) + model.recipe.intercept
        _check_inference(model.inference, len(model.fits), width)
    if model.coverage and model.coverage.rows < 1:
        raise ValueError("a coverage of no rows - at `$.coverage`")
    if len(model.retransformation.residuals) != len(model.retransformation.weights):
        raise ValueError("not one weight for each residual - at `$.retransformation`")
    if choices := model.row_choices:
        shares = (one for one in (choices.holdout, choices.calibrate) if isinstance(one, float))
        if choices.seed < 0 or not all(0 <= share < 1 for share in shares):
            raise ValueError("a negative seed, or a wrong share - at `$.row_choices`")
    for one in model.averages.values():
        ascends = all(before < after for before, after in pairwise([-1, *one.places, 2**63]))
        if not ascends or len(one.values) != 8 * len(one.places):
            raise ValueError("not one value for each ascending place - at `$.averages`")
    if model.calibration:
        _check_calibration(model.calibration, len(model.fits))
    for k, fit in enumerate(model.fits):
        _check_fit(fit, len(model.terms), f"$.fits[{k}]")
        sizes = [len(values) / 8 for values in fit.effects]
        if sizes != levels or not all(map(_is_finite, fit.effects)):
            raise ValueError(f"not one number for each level - at `$.fits[{k}].effects`")
    _check_sizes(model)


def _check_sizes(model: schema.Model) -> None:
    sizes = model.column_sizes
    if sizes is not None and not (len(sizes) == 16 * len(model.terms) and _is_finite(sizes)):
        raise ValueError("not two finite numbers for each term - at `$.column_sizes`")


def check_curves(model: schema.Model, recipe: Recipe) -> None:
    widths = [math.prod(axis.size for axis in smooth.axes) for smooth in recipe.smooths]
    for k, fit in enumerate(model.fits):
        if len(fit.smooths) != len(widths) or any(
            min(one.df, one.deviation) < 0
            or (one.std_errors is not None and len(one.std_errors) != 8 * width)
            for one, width in zip(fit.smooths, widths, strict=True)
        ):
            raise ValueError(f"parts that do not suit the curves - at `$.fits[{k}].smooths`")
    if (spread := model.spread) is None and not widths:
        return
    others = sum(term.width > 0 for term in recipe.terms) - len(widths)
    if not (
        spread
        and widths
        and len(spread.shares) == 8 * sum(widths)
        and _is_finite(spread.shares)
        and list(map(len, spread.deviations)) == [others] * len(model.fits)
    ):
        raise ValueError("parts that do not suit the terms - at `$.spread`")


def check_groups(grouped: schema.GroupedModel) -> None:
    """Each group's model is checked apart, as it is decoded."""
    first = next((group.model for group in grouped.groups if group.model), None)
    if first is None or not 0 < len(grouped.by) == len(set(grouped.by)):
        raise ValueError("no model, or no distinct columns for the groups - at `$.by`")
    seen = set[tuple[str, ...]]()
    for k, group in enumerate(grouped.groups):
        at, model = f"$.groups[{k}]", group.model
        if len(group.label) != len(grouped.by) or tuple(group.label) in seen:
            raise ValueError(f"a label that is repeated, or of the wrong length - at `{at}.label`")
        seen.add(tuple(group.label))
        if (model is None) == (group.failure is None):
            raise ValueError(f"not just one of a model and a failure - at `{at}`")
        if model is None:
            continue
        if model.kind != schema.KIND or not 1 <= model.format <= schema.FORMAT:
            raise ValueError(f"an unknown kind or format - at `{at}.model`")
        if (model.target, _quantiles(model)) != (first.target, _quantiles(first)):
            raise ValueError(f"another target or other quantiles - at `{at}.model`")


def cluster_counts(inference: schema.Inference) -> list[int]:
    counts = inference.clusters or []
    return [counts] if isinstance(counts, int) else counts


def _quantiles(model: schema.Model) -> list[float]:
    return [fit.quantile for fit in model.fits if fit.quantile is not None]


def _check_fit(fit: schema.Fit, terms: int, at: str) -> None:
    if len(fit.coef) != terms or (fit.quantile is not None and not 0 < fit.quantile < 1):
        raise ValueError(f"a wrong number of coefficients, or a wrong quantile - at `{at}`")
    if path := fit.path:
        lists = path.alphas, path.losses, path.gaps, path.validation_losses, path.validation_errors
        rows = len(path.planes) / (8 * (terms + 1))
        if not rows or any(len(values) != rows for values in lists):
            raise ValueError(f"lists of different lengths - at `{at}.path`")
    if history := fit.history:
        columns = history.validation_loss, history.step, history.seconds, history.planes
        sizes = {len(beta) for beta in (history.start, *history.planes, *history.updates)}
        epochs = len(history.loss)
        if not epochs or sizes != {terms + 1} or any(len(values) != epochs for values in columns):
            raise ValueError(f"lists of different lengths - at `{at}.history`")
        if first := history.first_epoch:
            is_even = len(first.epoch) == len(first.loss) == len(first.planes)
            if not is_even or any(len(beta) != terms + 1 for beta in first.planes):
                raise ValueError(f"lists of different lengths - at `{at}.history.first_epoch`")
            if not all(a < b for a, b in pairwise([0, *first.epoch, 1])):
                raise ValueError(f"moments out of order - at `{at}.history.first_epoch`")


def _check_inference(inference: schema.Inference, fits: int, width: int) -> None:
    sizes = {_root_columns(fit, width) for fit in inference.fits if fit.root is not None}
    correlation = inference.correlation
    if (
        len(inference.fits) != fits
        or min(inference.df, inference.samples or 1, 1 + (inference.variance or 0)) < 1
        or len(inference.least_squares or [0] * width) != width
        or (correlation is not None and (len(correlation) != 8 * fits**2 or len(sizes) > 1))
        or not _is_finite(correlation)
    ):
        raise ValueError("parts that do not suit the fits - at `$.inference`")
    counts = cluster_counts(inference)
    if min(counts, default=1) < 1 or len(inference.cluster_names) not in (0, len(counts)):
        raise ValueError("not one count for each clustering - at `$.inference.clusters`")
    for k, fit in enumerate(inference.fits):
        if (
            len(fit.std_error) != width
            or (fit.root is not None and not _root_columns(fit, width))
            or not _is_finite(fit.root)
            or (fit.root is None and not fit.notes and set(fit.std_error) == {None})
        ):
            raise ValueError(f"errors that do not suit the terms - at `$.inference.fits[{k}]`")
        if len(fit.confidence) not in (0, width) or not all(
            _is_confidence_curve(curve) for curve in fit.confidence if curve
        ):
            raise ValueError(f"unsuitable curves - at `$.inference.fits[{k}].confidence`")


def _is_confidence_curve(curve: schema.ConfidenceCurve) -> bool:
    if curve.df < 1 or not curve.points or len(curve.points) % 16:
        return False
    values, statistics = points = np.frombuffer(curve.points, "<f8").reshape(2, -1)
    ascend = (points[:, 1:] >= points[:, :-1]).all()
    are_numbers = np.isfinite(statistics).all() and np.isfinite(values).any()
    return bool(ascend and are_numbers and statistics[0] <= 0 <= statistics[-1])


def _root_columns(fit: schema.FitErrors, width: int) -> int:
    """Return the number of the root's columns, or zero if it does not suit its rows."""
    rows = range(width) if fit.root_rows is None else fit.root_rows
    if not rows or not all(before < after for before, after in pairwise([-1, *rows, width])):
        return 0
    columns, rest = divmod(len(fit.root or b""), 8 * len(rows))
    return 0 if rest or (fit.root_rows and columns * width > MAX_ROOT_VALUES) else columns


def _check_calibration(calibration: schema.Calibration, fits: int) -> None:
    ranks, margins = calibration.ranks, calibration.margins
    if (
        ranks[-1:] != [calibration.rows]
        or ranks != sorted(ranks)
        or {len(pair.scores) for pair in margins} != {len(ranks)}
        or not all(0 <= k < fits for pair in margins for k in (pair.low, pair.high))
    ):
        raise ValueError("ranks and scores that do not match - at `$.calibration`")


def _is_finite(matrix: bytes | None) -> bool:
    return bool(np.isfinite(np.frombuffer(matrix or b"", "<f8")).all())
