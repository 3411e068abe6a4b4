"""`Kernel.export_library`: an archive of the definition, or a shared library with its C header."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tecomp.codegen.module import emit_module
from tecomp.contract import Contract
from tecomp.errors import LibraryError
from tecomp.runtime import pool
from tecomp.runtime.files import as_path, write_files
from tecomp.runtime.llvm import compile_object
from tecomp.storage import archive, kernels, trailer
from tecomp.storage.definition import DEFAULT_NAME, Definition
from tecomp.storage.export.c_source import Interface, array_file, hidden_array, identifier
from tecomp.storage.export.procedures import library_procedures
from tecomp.target import Target, host_target, parse_target
from tecomp.transforms.pipeline import make_program

# `defs` makes a missing symbol an error now. `nodelete` keeps `dlclose` from unmapping a worker thread's code.
_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", "-lm", "-Wl,-z,defs,-z,nodelete,-z,noexecstack")
_NO_TOOLCHAIN = 'export to a ".tar" file instead, which needs no toolchain'


def export_library(definition: Definition, contract: Contract, path: str | os.PathLike[str]) -> None:
    file = as_path(path)
    if file.suffix not in (".so", ".tar"):
        raise LibraryError(f'cannot export to {file}: end its name in ".so" for a shared library, or in ".tar"')
    stored = kernels.dumps(definition)
    if file.suffix == ".tar":
        write_files({file: stored})
        return
    target = parse_target(definition.target)
    if target.gpu:
        raise LibraryError(f'a kernel for a GPU cannot be a shared library; export it to a ".tar" file, not to {file}')
    linker = _linker(target)
    program = make_program(contract, definition.script, definition.auto)
    procedures = library_procedures(contract, program, target)
    name = file.stem.removeprefix("lib") if definition.name == DEFAULT_NAME else definition.name
    interface = Interface(identifier(name), contract, program, procedures)
    code = _link(
        linker,
        {
            "entry.c": interface.source(target).encode(),
            "kernel.o": compile_object(emit_module(procedures.by_symbol, target), target),
            # Setting the thread count and forking must be safe even on a CPU that cannot run the kernel.
            "pool.o": compile_object(pool.SOURCE, parse_target(f"llvm -mtriple={target.triple}")),
        },
        {array_file(n): archive.array_bytes(hidden_array(tensor)) for n, tensor in enumerate(contract.hidden)},
    )
    write_files({file: trailer.attach(code, stored), file.with_suffix(".h"): interface.header(file.name).encode()})


def _linker(target: Target) -> list[str]:
    """The system's C driver, which knows where its linker and its C library are."""
    chosen = shlex.split(os.environ.get("CC", ""))
    native = target.triple == host_target().triple
    commands = [chosen, ["cc"], ["gcc"], ["clang"]] if native else [[f"{target.arch}-linux-gnu-gcc"], chosen]
    for command in filter(None, commands):
        if program := shutil.which(command[0]):
            return [os.path.abspath(program), *command[1:]]
    tried = ", ".join([command[0] for command in commands if command])
    raise LibraryError(f"no linker for {target.triple} was found (looked for {tried}); install one, or {_NO_TOOLCHAIN}")


def _link(linker: list[str], inputs: dict[str, bytes], included: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tecomp-") as folder:
        for name, content in (inputs | included).items():
            Path(folder, name).write_bytes(content)
        command = [*linker, "-o", "kernel.so", *inputs, *_FLAGS]
        try:
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, errors="replace")
            return Path(folder, "kernel.so").read_bytes()
        except (OSError, subprocess.CalledProcessError) as error:
            report = getattr(error, "stderr", None) or error
            raise LibraryError(f"the linker {linker[0]} failed; mend it, or {_NO_TOOLCHAIN}\n{report}") from None
