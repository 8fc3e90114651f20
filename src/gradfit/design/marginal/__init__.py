"""How a design changes with one of its inputs, on average over some rows."""
