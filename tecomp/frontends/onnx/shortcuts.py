"""Lets a later process run a model without translating it, from recordings of its kernels in the disk cache.

One entry serves a model. For each kind of call it has the translation's assumptions, the kernel's code, and how to make
its constants from the model's weights, which are not stored again.
"""

from __future__ import annotations

import hashlib
import marshal
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tecomp.api.kernel import Kernel
from tecomp.calls.recording import Recording, Replay
from tecomp.frontends.onnx.evaluation import Assumptions
from tecomp.frontends.onnx.inputs import Inputs
from tecomp.frontends.onnx.reading import Array
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.ir.graph import Constant
from tecomp.ir.plain import from_plain, to_plain
from tecomp.runtime import cache
from tecomp.runtime.arrays import aligned_copy
from tecomp.target import host_target
from tecomp.transforms.constants.folding import Rearrangement, origin_of

_LEAST_NODES = 32  # fewer are translated in no time
_MOST_BYTES = cache.MAX_BYTES // 8  # of the constants that a recording holds itself, since they were computed

_Kind = tuple[tuple[str, ...], tuple[tuple[str, int], ...]]  # the outputs, and the inputs with their ranks


class Shortcuts:
    """`structure` is the model without its initializers, whose values are `arrays`. `constants` hold most of these."""

    def __init__(
        self, structure: onnx.ModelProto, arrays: Mapping[str, Array], constants: Sequence[Constant], inputs: Inputs
    ) -> None:
        self._arrays, self._inputs = arrays, inputs
        self._names = {constant.identity: constant.name for constant in constants}
        self._key = (
            _key(structure, arrays) if cache.disk_enabled() and len(structure.graph.node) >= _LEAST_NODES else []
        )
        stored = cache.read(self._key) if self._key else None
        self._entries: dict[_Kind, Any] = marshal.loads(stored) if stored else {}
        self._replays: dict[_Kind, tuple[Assumptions, Replay] | None] = {}
        self._recorded: weakref.WeakKeyDictionary[Kernel, int] = weakref.WeakKeyDictionary()  # their variants then
        self._made: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()  # constants, by recipe

    def __bool__(self) -> bool:
        """Whether this model has run before, and so is known to translate."""
        return bool(self._entries)

    def attempt(self, outputs: tuple[str, ...], feed: Mapping[str, Array], sizes: Mapping[Var, int]) -> Any:
        """What the kernel would give, or NotImplemented. After that, such calls are left to the kernel."""
        kind = _kind(outputs, feed)
        if kind not in self._replays:
            self._replays[kind] = self._replay(kind) if kind in self._entries else None
        found = self._replays[kind]
        result = found[1].attempt(*feed.values()) if found and found[0].hold(sizes, feed) else NotImplemented
        if result is NotImplemented:
            self._replays[kind] = None  # its packed weights go
        return result

    def record(
        self, outputs: tuple[str, ...], feed: Mapping[str, Array], assumptions: Assumptions, kernel: Kernel
    ) -> None:
        """After a call of the kernel. It writes only if that has new code."""
        executable = kernel._caller.executable
        count = sum([len(function.codes) for function in executable.functions])
        if not self._key or self._recorded.get(kernel) == count:
            return
        self._recorded[kernel], kind = count, _kind(outputs, feed)
        recording, constants = executable.recording(), [self._recipe(x.op) for x in kernel._contract.hidden]
        if recording is None or sum([len(recipe[-1]) for recipe in constants if recipe[0] is None]) > _MOST_BYTES:
            return
        conditions = to_plain(assumptions.conditions, self._inputs.variables(dict(kind[1])))
        fixed = {name: _flattened(array) for name, array in assumptions.fixed.items()}
        *same, variants = conditions, fixed, constants, *recording
        if kind in self._entries and self._entries[kind][:-1] == tuple(same):  # other processes met other sizes
            pairs = zip(self._entries[kind][-1], recording.variants, strict=True)
            variants = [list(dict.fromkeys([*old, *new])) for old, new in pairs]
        self._entries = {**self._entries, kind: (*same, variants)}
        cache.write(self._key, marshal.dumps(self._entries))

    def _recipe(self, constant: Any) -> tuple[Any, ...]:
        """A weight's name and how it is rearranged, or None and the values."""
        identity, rearrangement = origin_of(constant) if isinstance(constant, Constant) else (None, None)
        if identity in self._names:
            return self._names[identity], rearrangement and tuple(rearrangement)
        return None, *_flattened(constant.array)

    def _constant(self, name: str | None, *how: Any) -> Array:
        if name is None:
            return aligned_copy(_restored(*how))
        return Rearrangement(*how[0]).stored(self._arrays[name]) if how[0] else self._arrays[name]

    def _replay(self, kind: _Kind) -> tuple[Assumptions, Replay]:
        conditions, fixed, constants, *recording = self._entries[kind]
        assumptions = Assumptions(
            list(from_plain(conditions, self._inputs.variables(dict(kind[1])))),
            {name: _restored(*parts) for name, parts in fixed.items()},
        )
        hidden = [self._made[recipe] if recipe in self._made else self._constant(*recipe) for recipe in constants]
        self._made.update(zip(constants, hidden, strict=True))
        return assumptions, Replay(Recording(*recording), hidden, host_target())


def _kind(outputs: tuple[str, ...], feed: Mapping[str, Array]) -> _Kind:
    return outputs, tuple([(name, array.ndim) for name, array in feed.items()])


def _key(structure: onnx.ModelProto, arrays: Mapping[str, Array]) -> list[str]:
    """It covers every weight, since a translation may depend on any."""
    digest = hashlib.sha256(structure.SerializeToString())
    for name, array in arrays.items():
        digest.update(ascii([name, array.dtype, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return ["model", digest.hexdigest(), onnx.__version__, repr(host_target())]


def _flattened(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.name, array.shape, array.tobytes()


def _restored(dtype: str, shape: tuple[int, ...], data: bytes) -> Array:
    return np.frombuffer(data, dtypes.to_numpy(dtype)).reshape(shape)
