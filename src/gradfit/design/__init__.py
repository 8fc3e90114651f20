"""From typed columns to terms and rows, and the recipe that repeats that on new rows.

`prepare` has the steps of a fit in order, `grouping` splits a table for `by`, and `new_rows` reads
the rows that a model predicts or scores.
"""
