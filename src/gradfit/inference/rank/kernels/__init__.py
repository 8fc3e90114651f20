"""The compiled pivots of the rank-score test."""
