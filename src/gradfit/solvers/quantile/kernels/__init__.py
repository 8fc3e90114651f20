"""Compiled steps on problems small enough to hold in memory."""
