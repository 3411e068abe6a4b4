"""Functions whose pickles are fixtures: python -m tests.storage.pickled_functions FILE.

Those name this module, and internal paths of the release that wrote them.
"""

import importlib
import pickle
import sys
from pathlib import Path

import tecomp


@tecomp.jit(static="axis")
def total(x, axis, *, scale=2):
    return x.sum(axis) * scale


def energy(x, y, power=2):
    return (x**power * y).sum(), x


def functions():
    return {
        "decorated": total,
        "wrapped": tecomp.jit(energy, static="power"),
        "grad": tecomp.grad(energy, (0, 1), has_aux=True),
        "value_and_grad": tecomp.value_and_grad(tecomp.jit(energy, static="power"), 1, has_aux=True),
        "grad of decorated": tecomp.grad(total),
    }


if __name__ == "__main__":
    found = importlib.import_module("tests.storage.pickled_functions").functions()
    Path(sys.argv[1]).write_bytes(pickle.dumps([pickle.dumps(found, protocol) for protocol in (2, 5)], 2))
