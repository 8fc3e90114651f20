"""Estimators of the coefficients' covariance. Each takes `FittedRows` and returns `Covariances`."""
