"""Markdown tables, and the machine that they were measured on."""

import importlib.metadata
import platform

from threadpoolctl import threadpool_info

import tecomp
from benchmarks.measure import one_from_child
from tecomp.target import host_target


def figure(number):
    """Three significant digits, and never an exponent."""
    if not isinstance(number, float):
        return "-" if number is None else str(number)
    if number == 0 or abs(number) >= 99.95:
        return f"{number:,.0f}"
    return f"{number:#.3g}" if abs(number) >= 1e-4 else f"{number:.6f}"


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *([figure(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def blas_kernel():
    found = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    yield ", ".join(f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in found) or "unknown"


def machine():
    target, versions = host_target(), []
    for package in ("numpy", "llvmlite", "torch", "jax", "numba", "halide", "apache-tvm"):
        versions += [f"{package} {found.version}" for found in importlib.metadata.distributions(name=package)][:1]
    return (
        f"{target.cpu}, {8 * target.vector_bytes}-bit vectors, {tecomp.get_num_threads()} threads; "
        f"Python {platform.python_version()}, {', '.join(versions)}; NumPy's BLAS: {one_from_child(blas_kernel)}"
    )
