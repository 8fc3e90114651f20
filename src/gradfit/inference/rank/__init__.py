"""Intervals for a quantile's coefficients, by inverting the rank-score test."""
