"""Penalised fits along a path of strengths, and the choice of one by cross-validation.

`solver` chooses the method for each loss. Least squares has several, in `gram` and `ridge`.
"""
