"""Compiled passes over the rows of a panel."""
