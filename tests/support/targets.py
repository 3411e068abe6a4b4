"""The targets that tests can run here: this CPU, each narrower one, and this CPU with AVX-512's vectors.

`WIDE` makes the compiler plan for 32 registers of 64 bytes, which LLVM then splits into whatever this CPU has. So
the tiles, masks and shuffles of an AVX-512 machine run anywhere. Only a process that imports this module knows it.
"""

import dataclasses
import platform
import sys

from llvmlite import binding

from tecomp import target as targets

WIDE = "llvm -wide"
_NARROWER = {
    "llvm -mcpu=haswell": ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"),
    "llvm -mcpu=x86-64": (),
}


class WideTarget(targets.Target):
    vector_bytes = 64
    registers = 32


def _install_wide():
    parse_real = targets.parse_target

    def parse_target(text):
        if isinstance(text, str) and text == WIDE:
            return WideTarget(**{**dataclasses.asdict(targets.host_target()), "text": WIDE})
        return parse_real(text)

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tecomp" and vars(module).get("parse_target") is parse_real:
            module.parse_target = parse_target


def _runnable():
    found = ["llvm"]
    if platform.machine() in ("x86_64", "AMD64"):
        features = binding.get_host_cpu_features()
        found += [target for target, needs in _NARROWER.items() if all(features.get(name) for name in needs)]
    return found if targets.host_target().avx512 else [*found, WIDE]


_install_wide()
TARGETS = _runnable()
# One target for each vector width.
WIDTHS = list({targets.parse_target(text).vector_bytes: text for text in reversed(TARGETS)}.values())
