"""Compiled linear algebra."""
