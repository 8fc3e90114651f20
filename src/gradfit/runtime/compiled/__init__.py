"""What every kernel is built from: the compiler's settings, vectors, tiles and threads."""
