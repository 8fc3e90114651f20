"""Fits of any loss with penalised `s(...)` terms, whose stiffness is learnt from the data."""
