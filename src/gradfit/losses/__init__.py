"""The losses that a fit can minimise.

A new loss is an entry in `families` and its formulas in `formulas`. Only `formulas` imports Numba.
"""
