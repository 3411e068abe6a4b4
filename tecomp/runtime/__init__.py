"""What compiled code needs in order to run: the JIT, the thread pool, the native entry and arrays."""
