"""From procedures to object code, and from that to functions in this process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tecomp.codegen.gpu.host import HostModule
from tecomp.codegen.module import write_module
from tecomp.ir.loops import Procedure
from tecomp.runtime import llvm, pool
from tecomp.runtime.cuda import requests
from tecomp.target import Target


def compiled(procedures: Mapping[str, Procedure], target: Target) -> bytes:
    """The keys are their symbols. The PTX of a GPU's kernels is data in the CPU's code."""
    module = write_module(procedures, target)
    if isinstance(module, HostModule) and module.kernels:
        module.embed(llvm.assembly(module.device.text(), target.device))
    return llvm.compile_object(module.text(), target)


def loaded(code: bytes, symbols: Iterable[str], target: Target, imports: Mapping[str, int]) -> llvm.Library:
    return llvm.Library(code, symbols, {**imports, **(requests.imports() if target.gpu else pool.imports_for(code))})
