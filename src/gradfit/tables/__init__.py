"""From a file or a frame to a named numeric design, and the recipe that repeats it."""
