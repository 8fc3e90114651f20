"""Fits with fixed effects, which never form a matrix over the levels of a large one."""
