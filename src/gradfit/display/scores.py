"""Tables of the scores of predictions and of intervals. Each comes with cells that label it."""

from gradfit.display.sections import Section, number
from gradfit.inference.scores import Score, mean_pinballs
from gradfit.results.coverage import IntervalScore

SCORES = {
    "quantile": "quantile",
    "rows": "rows",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "pinball": "pinball",
    "coverage": "coverage",
}


def own_scores(quantile: float | None) -> tuple[str, ...]:
    """A quantile is not meant to be near the rows, so its squared errors say nothing of it."""
    return ("mse", "rmse", "mae", "r2") if quantile is None else ("pinball", "coverage")


def written_score(name: str, value: float | None) -> str:
    return f"{value:z.4f}" if name in ("r2", "coverage") and value is not None else number(value)


def score_section(
    titles: list[str], labelled: list[tuple[list[str], Score]], levels: list[float] | None = None
) -> Section:
    """With `levels`, only those quantiles have a row, though the mean is of them all."""
    wanted = ["quantile", "rows", *own_scores(labelled[0][1].quantile if labelled else None)]
    names = [name for name in wanted if any(getattr(one, name) is not None for _, one in labelled)]
    rows = [
        [*labels, *(written_score(name, getattr(score, name)) for name in names)]
        for labels, score in sorted(labelled, key=lambda pair: pair[1].quantile or 0)
        if not levels or score.quantile in levels
    ]
    sets: dict[tuple[str, ...], list[Score]] = {}
    for labels, score in labelled:
        sets.setdefault(tuple(labels), []).append(score)
    for key, scores in sets.items():
        if len(scores) > 1:
            (mean,) = mean_pinballs(scores).values()
            cells = {"quantile": "mean", "pinball": number(mean)}
            rows.append([*key, *(cells.get(name, "") for name in names)])
    header = [*titles, *(SCORES[name] for name in names)]
    return Section("Scores", [], header, rows, len(titles), is_finding=True)


def interval_section(titles: list[str], labelled: list[tuple[list[str], IntervalScore]]) -> Section:
    rows = [
        [
            *labels,
            number(score.rows),
            *(number(share, 4) for share in (score.coverage, score.below, score.above)),
            number(score.width),
        ]
        for labels, score in labelled
    ]
    header = [*titles, "rows", "coverage", "below", "above", "mean width"]
    return Section(
        f"{100 * labelled[0][1].level:g}% prediction intervals", [], header, rows, len(titles)
    )
