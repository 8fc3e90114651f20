"""Showing models to people: as text, in a notebook, and as a report."""
