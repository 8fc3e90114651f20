"""Compiled passes over rows. A form is a linear combination of the columns and y."""
