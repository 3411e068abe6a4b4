"""Custom operators: their signatures, shape functions, kernels and gradients."""
