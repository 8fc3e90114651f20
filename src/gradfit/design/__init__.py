"""Typed columns become terms and then rows, by a recipe that can be repeated on new data."""
