"""Rows on an NVIDIA GPU, through CuPy."""
