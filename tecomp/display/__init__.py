"""What tensors, programs, kernels and timings show as the value of a notebook cell."""
