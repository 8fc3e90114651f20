"""Compiled loops for inference."""
