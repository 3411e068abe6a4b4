"""TVM, from the same `te` formula as tecomp, and likewise with no schedule."""

import tvm

from benchmarks import formulas


def prepare(work, arrays, output):
    function = tvm.te.create_prim_func(getattr(formulas, work.kind)(tvm.te, work.dtype))
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    kernel, tensors = tvm.build(function, target=target)["main"], [tvm.runtime.tensor(a) for a in [*arrays, output]]

    def call():
        kernel(*tensors)
        return tensors[-1]

    return call
