"""What every kernel is built from: the compiler's settings, vectors and tiles."""
