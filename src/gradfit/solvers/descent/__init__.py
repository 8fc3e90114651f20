"""Descent by epochs on any loss. `driver` owns the loop, and each method yields its epochs."""
