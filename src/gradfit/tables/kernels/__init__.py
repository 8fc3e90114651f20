"""Compiled loops over the cells of a table."""
