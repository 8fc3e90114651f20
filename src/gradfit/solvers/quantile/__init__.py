"""The exact optimum of the pinball loss. `quantile` runs the stages in the other files."""
