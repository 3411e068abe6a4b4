"""A formula for each of ATen's core operators, by family. PyTorch writes the others in terms of these."""

from tecomp.frontends.torch.operators import elementwise, indexing, layers, reductions, shapes, windows

__all__ = ["elementwise", "indexing", "layers", "reductions", "shapes", "windows"]
