"""Covariances, tests and intervals.

`infer` runs once, after a fit, and leaves the `records` that a model keeps. `coefficients`, `wald`,
`intervals` and `scores` serve a loaded model too, so they import no Numba.
"""
