"""What a summary leads with: how well the fits do, and what to beware of."""

from collections.abc import Callable, Sequence

from gradfit.display.columns import FitColumn
from gradfit.display.quantiles import MAX_PRINTED, at_quantiles, printed
from gradfit.display.remarks import merged, named
from gradfit.display.sections import Section, number
from gradfit.display.zeros import training_loss
from gradfit.results.result import Result
from gradfit.solvers.fit import Fit
from gradfit.text import counted

# Without `detail`, at most this many remarks are spelt out in one place.
MAX_REMARKS = 20
# These notes say what became of a column, and warn of nothing.
_ABOUT_COLUMNS = ("Left out ", "Levels of ")


def capped(lines: list[str]) -> list[str]:
    if (rest := len(lines) - MAX_REMARKS) <= 0:
        return lines
    return [*lines[:MAX_REMARKS], f"{counted(rest, 'more remark')} can be seen with detail=True."]


def beware(lines: list[str]) -> list[Section]:
    return [Section("Beware", lines, is_finding=True)] if lines else []


def sorted_notes(result: Result) -> tuple[list[str], list[str], list[str]]:
    """Split a result's notes into its scores, its cautions, and those about its columns."""
    coverage = result.coverage and result.coverage.described("the held-out rows")
    scores, cautions, columns = found = list[str](), list[str](), list[str]()
    for note in result.data.notes:
        kind = (
            scores if note == coverage else columns if note.startswith(_ABOUT_COLUMNS) else cautions
        )
        kind.append(note)
    return found


def by_quantile(columns: list[FitColumn], remarks: Callable[[FitColumn], list[str]]) -> list[str]:
    """Make each remark on one model's fits once, with its quantiles unless that is all of them."""
    if not any(lines := list(map(remarks, columns))):
        return []
    levels = {column.heading: column.quantile or 0.5 for column in columns}

    def prefix(names: Sequence[str]) -> str:
        if len(set(names)) == len(columns):
            return ""
        return f"At {at_quantiles(map(levels.__getitem__, names), levels.values())}: "

    found = [(column.heading, own) for column, own in zip(columns, lines, strict=True)]
    return merged(found, len(columns) <= MAX_PRINTED, prefix)


def training_scores(column: FitColumn) -> dict[str, str]:
    """Return what is known of a fit that no rows were held out from."""
    result = column.result
    name = "RMSE" if result.loss == "squared" else f"{result.loss} loss"
    name += f" of {result.fitted_target}" * bool(result.recipe.scale)
    shares = {title: f"{share:z.4f}" for title, share in column.r_squares.items()}
    return shares | {name: number(training_loss(result, column.fit))}


def training_line(column: FitColumn) -> str:
    scores = ", ".join(f"{name} {value}" for name, value in training_scores(column).items())
    return f"On the fitted rows: {scores}."


def training_section(columns: list[FitColumn]) -> Section:
    found = {f"{one.quantile:.12g}": training_scores(one) for one in printed(columns)}
    titles = list(dict.fromkeys(title for scores in found.values() for title in scores))
    rows = [[at, *(scores.get(title, "") for title in titles)] for at, scores in found.items()]
    return Section("Scores on the fitted rows", [], ["quantile", *titles], rows, is_finding=True)


def convergence_line(fits: list[Fit], is_direct: bool) -> str:
    goal, kind = ("a certified optimum", "gap") if is_direct else ("the tolerance", "gap estimate")
    gap, done = max(fit.gap for fit in fits), sum(fit.converged for fit in fits)
    if len(fits) == 1:
        return f"The fit {'reached' if done else 'did not reach'} {goal}. Its {kind} is {gap:.1e}."
    return f"{done:,} of {len(fits):,} fits reached {goal}. The largest {kind} is {gap:.1e}."


def unconverged(columns: list[FitColumn]) -> list[str]:
    if not (some := [column for column in columns if not column.fit.converged]):
        return []
    which = f": {named(column.heading for column in some)}" * (len(columns) > 1)
    return [f"NOT converged{which}. The coefficients may be far from the optimum."]
