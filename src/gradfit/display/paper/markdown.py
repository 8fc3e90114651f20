"""A table in Markdown, which has one row of heads and no rules."""

import re

from gradfit.display.paper.table import PaperTable, placed


def markdown(table: PaperTable) -> str:
    """A head that spans all the columns goes in the corner, and the others go over each column."""
    corner, titles = [], [list[str]() for _ in range(table.width)]
    for row in table.heads:
        for start, head in placed(row):
            if start == 0 and head.span > 1 and (len(row) == 1 or not table.is_numbered):
                corner.append(head.text)
                continue
            for title in titles[start : start + head.span]:
                title.append(head.text)
    if table.is_numbered:
        header = [f"{number} {_joined(others)}".strip() for *others, number in titles]
    else:
        header = list(map(_joined, titles))
    rows = [[_joined([*corner, table.corner]), *header]]
    rows += ([row.label, *map(str, row.cells)] for row in table.rows)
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
