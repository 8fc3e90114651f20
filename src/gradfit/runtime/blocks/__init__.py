"""Data in blocks that need not be in memory together: on a disk, or on the workers of a cluster.

Nothing here knows what a block holds, and nothing here needs Numba.
"""
