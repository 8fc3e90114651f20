"""The preparation of tables that are read a block at a time."""
