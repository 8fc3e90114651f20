"""The coefficients of some fits as CSV, with all their digits."""

import csv
import io
import math
import re

from gradfit.display.columns import FitColumn
from gradfit.inference.coefficients import COLUMNS
from gradfit.results.curves import SIZE_COLUMNS
from gradfit.tables.files.writing import as_spreadsheet_text
from gradfit.text import distinct_from


def delimited(columns: list[FitColumn]) -> str:
    """The form is long and plain, since a spreadsheet reads an error in brackets as negative."""
    page, others = io.StringIO(), ["term", "quantile", *COLUMNS]
    sized = any(column.sizes for column in columns)
    if sized:
        others += SIZE_COLUMNS
    by = list(dict.fromkeys(name for column in columns for name in column.group))
    named = any(column.model != ", ".join(column.group.values()) for column in columns)
    writer = csv.writer(page, lineterminator="\n")
    titles = map(as_spreadsheet_text, distinct_from(by, ["model"] * named + others))
    writer.writerow(["model"] * named + [*titles, *others])
    for column in columns:
        model = column.model.removesuffix(", ".join(["", *column.group.values()]))
        labels = [re.sub(r"^\((\d+)\)$", r"\1", model)] * named
        labels += (column.group.get(name, "") for name in by)
        for term in dict.fromkeys([*column.estimates, *column.sizes]):
            numbers = [*column.estimates.get(term, [math.nan] * len(COLUMNS))]
            if sized:
                size = column.sizes.get(term)
                numbers += [size.df, size.importance] if size else [math.nan, math.nan]
            names = map(as_spreadsheet_text, [*labels, term])
            writer.writerow([*names, column.quantile, *(x if x == x else "" for x in numbers)])
    return page.getvalue()
