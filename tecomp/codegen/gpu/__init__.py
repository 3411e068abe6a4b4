"""Code for a GPU: `kernels` writes what runs there, and `host` the CPU's code that launches it."""
