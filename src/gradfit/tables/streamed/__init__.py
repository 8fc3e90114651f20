"""Tables that are read a block at a time. `prepare` runs the stages in the other files."""
