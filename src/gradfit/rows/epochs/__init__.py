"""One epoch of stochastic descent, for each way that rows can be read."""
