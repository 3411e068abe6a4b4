"""Arrays with an aligned buffer of their own, as in TVM. Kernels take plain NumPy arrays just as well."""

from tecomp.runtime.ndarray import NDArray, array, empty

__all__ = ["NDArray", "array", "empty"]
