"""What the numerics run on: the compiler, threads, block stores, the memory budget and progress."""
