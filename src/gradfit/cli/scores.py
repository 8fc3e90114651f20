"""How `gradfit evaluate` prints its scores."""

from dataclasses import asdict
from typing import Any

from gradfit.api.predictor import Evaluation
from gradfit.cli.view import label_of, print_json, print_sections
from gradfit.display.summary import interval_section, score_section


def show_scores(model: Any, found: list[Evaluation], json: bool) -> None:
    labels = [
        {} if own.group is None else label_of(model, model._labels[own.group]) for own in found
    ]
    if json:
        content = list(map(_as_json, labels, found, strict=True))
        print_json(content if labels[0] else content[0])
        return
    pairs = [
        (list(map(str, label.values())), own) for label, own in zip(labels, found, strict=True)
    ]
    titles = list(labels[0])
    sections = [score_section(titles, [(cells, one) for cells, own in pairs for one in own.scores])]
    if intervals := [(cells, own.interval) for cells, own in pairs if own.interval]:
        sections.append(interval_section(titles, intervals))
    print_sections(sections)


def _as_json(label: dict[str, Any], found: Evaluation) -> dict[str, Any]:
    interval = found.interval if found.interval and found.interval.rows else None
    content = {"scores": list(map(asdict, found.scores)), "interval": interval and asdict(interval)}
    return {"group": label, **content} if label else content
