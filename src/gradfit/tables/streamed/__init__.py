"""Tables that are read a block at a time."""
