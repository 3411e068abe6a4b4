"""The targets that tests can run here: this CPU, and each narrower one."""

import platform

from llvmlite import binding

_NARROWER = {
    "llvm -mcpu=haswell": ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"),
    "llvm -mcpu=x86-64": (),
}


def _runnable():
    if platform.machine() not in ("x86_64", "AMD64"):
        return ["llvm"]
    features = binding.get_host_cpu_features()
    return ["llvm", *[target for target, needs in _NARROWER.items() if all(features.get(name) for name in needs)]]


TARGETS = _runnable()
