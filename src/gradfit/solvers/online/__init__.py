"""Fits to rows that arrive in chunks, in fixed memory. This is what `partial_fit` runs."""
