"""A table in Markdown, which has one row of heads and no rules."""

import re

from gradfit.display.paper.table import PaperTable


def markdown(table: PaperTable) -> str:
    """A head over all the columns goes in the corner, and different targets go in a row."""
    heads = [[head.text for head in row for _ in range(head.span)] for row in table.heads]
    rows = [[row.label, *map(str, row.cells)] for row in table.rows]
    if table.is_numbered:
        targets, *others, numbers = heads
        is_shared = len(set(targets)) == 1
        corner = targets[0] * is_shared
        rows = [["Dependent variable", *targets]] * (not is_shared) + rows
        titles = zip(numbers, *others, strict=True)
        header = [f"{number} {_joined(texts)}".strip() for number, *texts in titles]
    else:
        *above, last = heads
        corner = _joined([*(row[0] for row in above), table.corner])
        header = [
            _joined([*(row[j] for row in above if row[j] != row[0]), title])
            for j, title in enumerate(last)
        ]
    rows.insert(0, [corner, *header])
    lines = ["| " + " | ".join(map(_escaped, row)) + " |" for row in rows]
    lines.insert(1, "|:---|" + "---:|" * table.width)
    blocks = [f"**{_escaped(table.caption.strip())}**"] * bool(table.caption.strip())
    blocks.append("\n".join(lines))
    blocks += [f"*Notes:* {_escaped(' '.join(table.notes))}"] * bool(table.notes)
    return "\n\n".join(blocks) + "\n"


def _joined(texts: list[str]) -> str:
    return ", ".join(filter(None, texts))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~!^@]", r"\\\g<0>", text)
