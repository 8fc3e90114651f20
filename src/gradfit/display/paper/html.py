"""A table in HTML, which brings its own style."""

from gradfit.display.paper.table import PaperTable, is_aligned
from gradfit.display.sections import render


def html(table: PaperTable) -> str:
    """The text is ASCII, so it reads alike alone and in a page of any encoding."""
    text = render("paper/table.html", table=table, is_aligned=is_aligned)
    return text.encode("ascii", "xmlcharrefreplace").decode() + "\n"
