"""Losses: their formulas, and the compiled form in which kernels call them."""
