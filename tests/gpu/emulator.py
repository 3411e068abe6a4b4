"""Compiles a GPU's LLVM IR for the CPU, with every access to memory going through emulator.c."""

import ctypes
import functools
import itertools
import re
import subprocess
import tempfile
from pathlib import Path

from tecomp.runtime.llvm import Library, compile_object
from tecomp.target import host_target

_SERVICES = {
    "emulator_access": "ptr (ptr, i64, i64, i64)",
    "emulator_share": "void (ptr, i64)",
    "emulator_barrier": "void (i32)",
    "emulator_exchange": "i32 (i32, i32, i32, i32, i32)",
    "emulator_tid": "i32 (i32)",
    "emulator_ctaid": "i32 (i32)",
    "emulator_nctaid": "i32 (i32)",
}
_BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}
_ACCESS = re.compile(r"(?:= load (\w+), |store (\w+) [^,]+, |= cmpxchg )ptr (%[\w.]+)")
_DERIVED = re.compile(r"(%[\w.]+) = (?:(alloca)|(addrspacecast)|getelementptr \w+, ptr ([%@][\w.]+))")
_SHARED = re.compile(r"(@shared\d+) = internal addrspace\(3\) global \[(\d+) x i8\]")
_KERNEL = re.compile(r'define ptx_kernel void @(\w+)\((.*?)\) #0 "nvvm.maxntid"="([\d,]+)" \{.*?\n\}', re.DOTALL)


@functools.cache
def machine():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), f"{folder}/emulator.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
        found = ctypes.CDLL(library)
    found.emulator_map.argtypes = ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64
    found.emulator_unmap.argtypes = (ctypes.c_uint64,)
    found.emulator_launch.argtypes = *[ctypes.c_void_p] * 4, ctypes.c_int
    found.emulator_launch.restype = ctypes.c_char_p
    return found


def _watched(source):
    """A pointer that comes from the stack or from a table is left alone."""
    origins, serials = {}, itertools.count()
    for line in source.splitlines():
        if line.startswith("define"):
            origins = dict.fromkeys(re.findall(r"%p\d+", line), "device")
        if found := _DERIVED.search(line):
            name, own, shared, base = found.groups()
            origins[name] = "own" if own or (base or "%")[0] == "@" else "device" if shared else origins.get(base)
        if (found := _ACCESS.search(line)) and (origin := origins.get(found[3])) != "own":
            size, kind = _BYTES[found[1] or found[2] or "i64"], 0 if found[1] else 1 if found[2] else 2
            name = f"%watched{next(serials)}"
            yield f"{name} = call ptr @emulator_access(ptr {found[3]}, i64 {size}, i64 {kind}, i64 {int(not origin)})"
            line = line[: found.start(3)] + name + line[found.end(3) :]
        line = line.replace("@llvm.nvvm.barrier.cta.sync.aligned.all(i32 0", f"@emulator_barrier(i32 {next(serials)}")
        line = line.replace("@llvm.nvvm.shfl.sync.bfly.i32(", f"@emulator_exchange(i32 {next(serials)}, ")
        yield re.sub(
            r"@llvm.nvvm.read.ptx.sreg.(\w+)\.(\w)\(", lambda x: f"@emulator_{x[1]}(i32 {'xyz'.index(x[2])}", line
        )


def _entry(found):
    """Takes the parameters as the driver does: each by its address."""
    name, parameters, _ = found.groups()
    lines = [f"define i64 @{name}(ptr %all) {{"]
    for number, (kind, parameter) in enumerate(map(str.split, parameters.split(", "))):
        lines += [f"%at{number} = getelementptr ptr, ptr %all, i64 {number}", f"%a{number} = load ptr, ptr %at{number}"]
        lines.append(f"{parameter} = load {kind}, ptr %a{number}")
    return "\n".join([*lines, f"%status = call i64 @{name}.body({parameters})", "ret i64 %status", "}"])


class Module:
    def __init__(self, source):
        self.kernels = {name: (parameters.count("%"), threads) for name, parameters, threads in _KERNEL.findall(source)}
        self._meets = "@llvm.nvvm.barrier" in source or "@llvm.nvvm.shfl" in source
        entries = [_entry(found) for found in _KERNEL.finditer(source)]
        sharing = [f"call void @emulator_share(ptr {name}, i64 {size})" for name, size in _SHARED.findall(source)]
        text = "\n".join(_watched(re.sub(r"declare .*@llvm.nvvm.*", "", _KERNEL.sub("", source))))
        text = re.sub(r"addrspacecast ptr addrspace\(3\) (@\w+) to ptr", r"getelementptr i8, ptr \1, i64 0", text)
        # The room after each buffer keeps an overrun from landing in the next one.
        text = re.sub(r"addrspace\(3\) global \[(\d+) x i8\]", lambda x: f"global [{2 * int(x[1]) + 4096} x i8]", text)
        declarations = [f"declare {kind.replace(' ', f' @{name}', 1)}" for name, kind in _SERVICES.items()]
        text = "\n".join([text, *declarations, *entries, "define void @share() {", *sharing, "ret void", "}"])
        imports = {name: ctypes.cast(machine()[name], ctypes.c_void_p).value for name in _SERVICES}
        self._library = Library(compile_object(text, host_target()), [*self.kernels, "share"], imports)

    def launch(self, name, shape, words):
        """Gives the first fault, or no text."""
        values = (ctypes.c_int64 * len(words))(*words)
        addresses = (ctypes.c_void_p * len(words))(*[ctypes.addressof(values) + 8 * at for at in range(len(words))])
        code = self._library[name], self._library["share"]
        return machine().emulator_launch(*code, addresses, (ctypes.c_int32 * 6)(*shape), self._meets).decode()
