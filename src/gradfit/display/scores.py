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


def score_section(titles: list[str], labelled: list[tuple[list[str], Score]]) -> Section:
    digits = {
        name: 4 if name in ("r2", "coverage") else 6
        for name in SCORES
        if any(getattr(score, name) is not None for _, score in labelled)
    }
    rows = [
        [*labels, *(number(getattr(score, name), digits[name]) for name in digits)]
        for labels, score in sorted(labelled, key=lambda pair: pair[1].quantile or 0)
    ]
    sets: dict[tuple[str, ...], list[Score]] = {}
    for labels, score in labelled:
        sets.setdefault(tuple(labels), []).append(score)
    for key, scores in sets.items():
        if len(scores) > 1:
            (mean,) = mean_pinballs(scores).values()
            cells = {"quantile": "mean", "pinball": number(mean)}
            rows.append([*key, *(cells.get(name, "") for name in digits)])
    return Section("Scores", [], [*titles, *(SCORES[name] for name in digits)], rows, len(titles))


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
