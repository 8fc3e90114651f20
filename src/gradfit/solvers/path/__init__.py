"""Fits with a penalty, on working sets of columns. `fit` chooses among the other files."""
