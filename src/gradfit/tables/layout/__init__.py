"""Which rows of a table are not data, such as its units and its totals."""
