"""How `gradfit evaluate` prints its scores."""

from dataclasses import asdict

from gradfit.cli.view import Json, label_of, print_json, print_sections
from gradfit.display.scores import interval_section, score_section
from gradfit.results.grouped_result import AnyResult
from gradfit.results.predictor import Evaluation


def show_scores(result: AnyResult, evaluations: list[Evaluation], json: bool) -> None:
    labelled = [(label_of(result, found.group), found) for found in evaluations]
    titles = list(labelled[0][0])
    if json:
        content = [
            ({"group": label} if label else {}) | _as_json(found) for label, found in labelled
        ]
        print_json(content if titles else content[0])
        return
    rows = [(list(map(str, label.values())), found) for label, found in labelled]
    scores = [(cells, score) for cells, found in rows for score in found.scores]
    sections = [score_section(titles, scores)]
    if intervals := [(cells, found.interval) for cells, found in rows if found.interval]:
        sections.append(interval_section(titles, intervals))
    print_sections(sections)


def _as_json(found: Evaluation) -> Json:
    interval = asdict(found.interval) if found.interval and found.interval.rows else None
    return {"scores": list(map(asdict, found.scores)), "interval": interval}
