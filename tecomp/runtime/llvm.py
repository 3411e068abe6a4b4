"""LLVM IR text to object code, and object code to functions in this process."""

from __future__ import annotations

import atexit
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import llvmlite.binding as llvm

from tecomp import system
from tecomp.target import Target, host_target

# Held while anything is compiled or a kernel's tables change, so that a fork never copies such work half done.
COMPILING = threading.RLock()

# A JIT keeps some memory for each library that it ever held, until it is itself dropped with the last of them.
LIBRARIES_PER_JIT = 64

CODE_GENERATOR_LEVEL = 1  # trades the time to compile for the quality of the machine code
_GPU_LEVEL = 2  # a kernel is short, and its address arithmetic counts
# Characters of LLVM IR. Past this, code that runs once for each call gets the quickest register allocator: the usual
# one slows with the square of the values that are alive, and such code keeps every size of every array alive.
_LONG_SOURCE = 200_000

EXIT_SECONDS = 10  # how long the end of the process waits for another thread to leave LLVM

_serials = itertools.count()


def _pause() -> None:
    COMPILING.acquire()
    llvm.ffi.lib._lock.__enter__()


def _resume() -> None:
    llvm.ffi.lib._lock.__exit__()
    COMPILING.release()


class _LastOut:
    """Keeps daemon threads out of LLVM while its static objects are destroyed.

    `atexit` drops it after every handler has run, so one that waits for a compiling thread is not locked out.
    """

    def __del__(self) -> None:
        llvm.ffi.lib._lock._lock.acquire(timeout=EXIT_SECONDS)


system.around_fork(before=_pause, in_parent=_resume, in_child=_resume)
atexit.register(id, _LastOut())


@functools.cache
def _machine(triple: str, cpu: str, features: str, level: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, level, "pic", "small")


@contextmanager
def _without_peepholes() -> Iterator[None]:
    """That pass of LLVM 22 folds a masked AVX-512 load into its user, and a later one may unfold it with no mask.

    The option is the whole process's, so llvmlite's other users wait until it is set back.
    """
    with llvm.ffi.lib._lock:
        llvm.set_option("tecomp", "-disable-peephole=true")
        try:
            yield
        finally:
            llvm.set_option("tecomp", "-disable-peephole=false")


def _runs_once(function: Any) -> bool:
    return bool(function.is_declaration or any(b"optnone" in each for each in function.attributes))


@contextmanager
def _simplified(source: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """The machine and the module. A context of its own takes the module's types and constants away with it."""
    with COMPILING, llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        hasty = len(source) > _LONG_SOURCE and all(map(_runs_once, module.functions))
        level = _GPU_LEVEL if target.is_gpu else 0 if hasty else CODE_GENERATOR_LEVEL
        machine = _machine(target.triple, target.cpu, target.features, level)
        module.triple = target.triple
        with machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pipeline_tuning_options() as tuning, llvm.create_pass_builder(machine, tuning) as builder:
            passes.run(module, builder)
        llvm.NewPassManager._dispose(passes)  # its own `close` frees nothing
        passes.detach()
        with _without_peepholes() if target.avx512 else nullcontext():
            yield machine, module


def compile_object(source: str, target: Target) -> bytes:
    """Position-independent code, for `Library` or for a linker."""
    with _simplified(source, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(source: str, target: Target) -> str:
    """For a GPU, PTX."""
    with _simplified(source, target) as (machine, module):
        return str(machine.emit_assembly(module))


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    host = host_target()
    return llvm.create_lljit_compiler(
        _machine(host.triple, host.cpu, host.features, CODE_GENERATOR_LEVEL), use_jit_link=True
    )


class Library:
    """Object code loaded into this process, for as long as this object lives.

    The code may use any symbol of the process, and those in `imports`.
    """

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with COMPILING:
            serial = next(_serials)
            self._tracker = builder.link(_jit(serial // LIBRARIES_PER_JIT), f"tecomp{serial}")

    def __getitem__(self, name: str) -> int:
        """The address of an export."""
        return int(self._tracker[name])
