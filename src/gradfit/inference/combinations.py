"""Functions of the coefficients, with errors by the delta method."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InferenceWarning, OptionError, warn
from gradfit.inference.arithmetic import FUNCTIONS, Arithmetic, parse
from gradfit.inference.coefficients import COLUMNS, Coefficients
from gradfit.inference.confidence import ConfidenceCurve
from gradfit.inference.distributions import f_tail, t_critical
from gradfit.inference.wald import UNMOVED
from gradfit.runtime.arrays import Floats, Indices
from gradfit.text import listed, respelt, shown


class Combination(NamedTuple):
    """A function's value, and its slope along each of some different coefficients."""

    value: float
    fits: Indices
    places: Indices  # These are among the names, each in its fit.
    slopes: Floats
    is_linear: bool = True

    def std_error(self, coefficients: Coefficients) -> float:
        """It is NaN if a coefficient that matters has none."""
        errors = coefficients.errors[self.fits, self.places]
        if len(errors) < 2 or np.isnan(errors).any():
            return float(abs(self.slopes) @ errors) if coefficients.inference else math.nan
        fits = np.unique(self.fits).tolist()
        roots = np.array(
            [
                self.slopes[own] @ coefficients.root(k)[self.places[own]]
                for k in fits
                for own in [self.fits == k]
            ]
        )
        return math.sqrt(max((roots @ roots.T * coefficients.correlation(fits)).sum(), 0.0))

    def row(self, coefficients: Coefficients, level: float) -> tuple[float, ...]:
        """Return the `COLUMNS`. A line in one coefficient takes that one's kind of interval."""
        if not (math.isfinite(self.value) and np.isfinite(self.slopes).all()):
            return (math.nan,) * len(COLUMNS)
        value, error, inference = self.value, self.std_error(coefficients), coefficients.inference
        if inference and self.is_linear and len(self.places) == 1:
            k, j, slope = self.fits.item(), self.places.item(), self.slopes.item()
            if (curves := inference.fits[k].confidence) and (curve := curves[j]):
                offset = value - slope * coefficients.estimates[k, j]
                statistic, chance = curve.test(-offset / slope)
                ends = sorted(offset + slope * end for end in curve.interval(level))
                return value, error, statistic * math.copysign(1, slope), chance, *ends
        if error >= 0 and (own := self._curves(coefficients)):
            return self._row_with_ties(coefficients, own, error, level)
        df, t = inference.df if inference else 1, value / error if error > 0 else math.nan
        margin = t_critical(level, df) * error
        return value, error, t, f_tail(t * t, 1, df), value - margin, value + margin

    def _curves(self, coefficients: Coefficients) -> dict[int, ConfidenceCurve]:
        """Return the curves that its coefficients have, by their order here."""
        fits, pairs = coefficients.known.fits, enumerate(zip(self.fits, self.places, strict=True))
        found = {m: fits[k].confidence[j] for m, (k, j) in pairs if fits[k].confidence}
        return {m: curve for m, curve in found.items() if curve}

    def _row_with_ties(
        self,
        coefficients: Coefficients,
        curves: Mapping[int, ConfidenceCurve],
        error: float,
        level: float,
    ) -> tuple[float, ...]:
        """Ties often put the truth exactly at an estimate or a limit, so allow for rounding."""
        errors, df = coefficients.errors[self.fits, self.places], coefficients.known.df
        slack = UNMOVED * (errors + abs(coefficients.estimates[self.fits, self.places]))
        for m, curve in curves.items():
            if not errors[m]:  # Its interval reaches from the estimate to the exact value.
                slack[m] += 2 * np.ptp(curve.interval(0.5))
        rounding = float(abs(self.slopes) @ slack)
        value = self.value if abs(self.value) > rounding else 0.0
        if error > UNMOVED * (abs(self.slopes) @ errors):
            t = (value - math.copysign(rounding, value)) / error if value else 0.0
            margin = t_critical(level, df) * error + rounding
            return value, error, t, f_tail(t * t, 1, df), value - margin, value + margin
        # No draw moved it, so it is true or false outright, as far as the draws can show.
        least = max(curve.least_resolved for curve in curves.values())
        margin = rounding if level <= 1 - least else math.inf
        t, chance = (math.nan, least) if value else (0.0, 1.0)
        return value, 0.0, t, chance, value - margin, value + margin


class Estimate(NamedTuple):
    term: str
    quantile: float | None
    numbers: tuple[float, ...]  # These are the `COLUMNS`.


def estimates(given: Any, coefficients: Coefficients, level: float) -> list[Estimate]:
    """One that names no quantile with `@` is made at every fit, in the order that `tidy` has."""
    if not coefficients.names:
        raise OptionError("The model has no coefficient to combine.")
    found, doubtful = list[tuple[int, Estimate]](), dict[str, None]()
    for name, text in _named(given):
        text = respelt(text, coefficients.names)
        for label, arithmetic, places in _expanded(name, text, coefficients):
            named = [mention.fit for mention in arithmetic.mentions]
            for k in range(len(coefficients.quantiles) if None in named else 1):
                fits = [k if fit is None else fit for fit in named]
                whole, *divisors = _combinations(arithmetic, fits, places, coefficients)
                for divisor in divisors:
                    *_, low, high = divisor.row(coefficients, level)
                    doubtful |= dict.fromkeys([label] if low <= 0 <= high else [])
                is_across = None not in named and len(set(fits)) > 1
                at = k if None in named else len(coefficients.quantiles) if is_across else fits[0]
                quantile = None if is_across else coefficients.quantiles[at]
                found.append((at, Estimate(label, quantile, whole.row(coefficients, level))))
    if doubtful:
        warn(
            f"In {listed(doubtful)}, a denominator's {100 * level:g}% interval includes zero. The "
            "ratio could then be of any size, and its error and interval cannot be trusted.",
            InferenceWarning,
        )
    return [estimate for _, estimate in sorted(found, key=lambda pair: pair[0])]


def _named(given: Any) -> list[tuple[str | None, str]]:
    texts = [given] if isinstance(given, str) else given
    pairs: list[tuple[Any, Any]] = []
    if isinstance(given, Mapping):
        pairs = [(str(name), text) for name, text in given.items()]
    elif isinstance(texts, list | tuple):
        pairs = [(None, text) for text in texts]
    if not pairs or not all(isinstance(text, str) for _, text in pairs):
        raise OptionError(
            "estimate takes text such as 'age + tenure', a list of such texts, or a dictionary "
            "that names them."
        )
    return pairs


def _expanded(
    name: str | None, text: str, coefficients: Coefficients
) -> Iterator[tuple[str, Arithmetic, list[int]]]:
    """Yield a label and a place for each mention, once for each level of any category."""
    misread = OptionError(
        f"{shown(text)} is not a combination of terms. Write one such as 'age + 2 * tenure', with "
        f"numbers, + - * / **, brackets, {', '.join(FUNCTIONS)}, and commas between several."
    )
    parts = parse(text, coefficients, misread)
    for arithmetic, *equated in parts:
        if equated or not (mentions := arithmetic.mentions):
            raise misread
        if len(sizes := {len(mention.places) for mention in mentions} - {1}) > 1:
            raise OptionError(
                f"In {shown(text)}, a group of terms can only go with another of its size."
            )
        for j in range(count := max(sizes, default=1)):
            places = [mention.places[j % len(mention.places)] for mention in mentions]
            label, (start, stop) = "", arithmetic.span
            for mention, place in zip(mentions, places, strict=True):
                if len(mention.places) > 1:
                    label += text[start : mention.span[0]] + coefficients.names[place]
                    start = mention.span[1]
            label += text[start:stop]
            if name is not None:
                label = name if count == len(parts) == 1 else f"{name}: {label}"
            yield label, arithmetic, places


def _combinations(
    arithmetic: Arithmetic, fits: list[int], places: list[int], coefficients: Coefficients
) -> list[Combination]:
    """Return the whole, and then each of its divisors. A coefficient may be mentioned twice."""
    whole, divisors = arithmetic.at(coefficients.estimates[fits, places].tolist())
    pairs, inverse = np.unique([fits, places], axis=1, return_inverse=True)
    found = []
    for dual in whole, *divisors:
        slopes = np.bincount(inverse, dual.slope)
        kept = slopes != 0
        own = pairs[0, kept], pairs[1, kept], slopes[kept]
        found.append(Combination(float(dual.value), *own, arithmetic.is_linear))
    return found
