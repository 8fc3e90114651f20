"""The note and the warning for a quantile with few observations beyond it."""

from collections.abc import Iterable

from gradfit.errors import InferenceWarning, warn
from gradfit.text import counted

# Beyond this quantile, a tail is thin with fewer than these rows: in all, or for each coefficient.
TAIL, THIN_ROWS, THIN_EACH = 0.2, 10, 3


def notes_on_tail(n: int, rank: int, quantile: float) -> list[str]:
    ending = _thinness(n, rank, quantile)
    return [f"The tail is thin, {ending}"] if ending else []


def warn_of_thin_tails(n: int, rank: int, quantiles: Iterable[float]) -> None:
    if thin := [(level, ending) for level in quantiles if (ending := _thinness(n, rank, level))]:
        (level, ending), others = thin[0], len(thin) - 1
        rest = f" It is also thin at {counted(others, 'other quantile')}." * bool(others)
        warn(f"The tail is thin at quantile {level:g}, {ending}{rest}", InferenceWarning)


def _thinness(n: int, rank: int, quantile: float) -> str | None:
    """Return the end of a sentence that says how thin a quantile's tail is, if it is."""
    tail = min(quantile, 1 - quantile)
    if tail < TAIL and (beyond := tail * n) < max(THIN_ROWS, THIN_EACH * rank):
        return (
            f"with about {counted(round(beyond), 'row')} in it, so the standard errors are rough."
        )
    return None
