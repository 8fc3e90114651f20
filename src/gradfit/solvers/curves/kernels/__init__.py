"""Compiled updates of the stiffness."""
