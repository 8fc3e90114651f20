"""Standard errors, tests and intervals. `errors` runs the methods in the other files.

`records`, `distributions`, `wald` and `intervals` serve a saved model, and so need no Numba.
"""
