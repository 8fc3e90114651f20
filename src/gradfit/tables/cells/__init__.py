"""What the text of a cell means: a number, a date, a level or a missing value."""
