"""What a call asks of each of its arrays. The native entry's tables, exported C and the messages are made from this.

The rules about sizes are the contract's, and reach all three as the binder or its checks.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from tecomp.ir import dtypes
from tecomp.ir.graph import Tensor
from tecomp.ir.program import Program


class Role(enum.IntEnum):
    """In the order in which the native entry wants its arrays."""

    OUTPUT = 0
    UPDATED = 1  # an input whose array the call changes
    INPUT = 2


class ArrayRule(NamedTuple):
    """The array has the tensor's dtype and rank, and its elements are aligned.

    One that is `written` is writable, and shares no memory with itself or with any other array of the call, except
    that it may be the very array (the same address, sizes and strides) that is given for one of `overwrites`.
    """

    tensor: Tensor
    role: Role
    overwrites: tuple[Tensor, ...]

    @property
    def written(self) -> bool:
        return self.role is not Role.INPUT

    @property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.tensor.dtype)

    @property
    def alignment(self) -> int:
        return dtypes.itemsize(dtypes.component(self.tensor.dtype))


def array_rules(program: Program) -> dict[Tensor, ArrayRule]:
    roles = dict.fromkeys(program.outputs, Role.OUTPUT) | dict.fromkeys(program.updates, Role.UPDATED)
    return {
        tensor: ArrayRule(tensor, roles.get(tensor, Role.INPUT), program.overwrites.get(tensor, ()))
        for tensor in program.arrays
    }
