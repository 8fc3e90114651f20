"""Descent by epochs on any loss, with or without a penalty.

`descend` chooses a method, the method yields its epochs on an `objective`, and `driver` owns the
loop. Each method has a file of its own.
"""
