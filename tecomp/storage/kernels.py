"""A kernel's definition as bytes: a `.tar` file, the state of a pickle, and the tail of a shared library."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from tecomp.errors import LibraryError, deep_stack
from tecomp.ir.expr import Var
from tecomp.ir.graph import Operation, Tensor, operations
from tecomp.ir.script import Script, Step
from tecomp.runtime.recent import Recent
from tecomp.storage import archive
from tecomp.storage.decode import Decoder
from tecomp.storage.definition import Definition
from tecomp.storage.encode import Encoder
from tecomp.storage.fields import expect, loading, record, row, typed, word
from tecomp.storage.vocabulary import DIRECTIVES
from tecomp.target import parse_target

K = TypeVar("K")

# Dask unpickles a kernel for every task. The bytes bound the hidden arrays that are kept alive for it.
_restored: Recent[Any] = Recent(max_entries=64, max_bytes=256 << 20)


def dumps(definition: Definition) -> bytes:
    encoder, script = Encoder(), definition.script
    args = encoder.add(definition.args)
    updates = [encoder.add(pair) for pair in definition.updates]
    schedule = _encode_script(script, encoder) if script and script.stable else None
    encoder.check_storable(definition.name)
    document = {
        "name": definition.name,
        "target": definition.target,
        "auto": definition.auto or (script is not None and not script.stable),
        "args": args,
        "updates": updates,
        "schedule": schedule,
        "graph": encoder.entries(),
    }
    return archive.pack(archive.KERNEL, document, encoder.arrays)


def loads(data: bytes) -> Definition:
    document, arrays = archive.unpack(archive.KERNEL, data)
    fields = ("name", "target", "auto", "args", "updates", "schedule", "graph")
    name, target, auto, args, updates, schedule, graph = record({"updates": [], **document}, *fields)
    decoder = Decoder(graph, arrays)
    arguments = tuple([_argument(decoder, position) for position in typed(args, list)])
    script = None if schedule is None else _decode_script(schedule, decoder)
    pairs = tuple([(old, new) for old, new in [decoder.all(row(pair, 2), Tensor) for pair in typed(updates, list)]])
    return Definition(arguments, script, typed(auto, bool), typed(target, str), typed(name, str), pairs)


def for_this_machine(definition: Definition) -> Definition:
    """The same definition, for this CPU if its own target cannot run here."""
    return replace(definition, target="llvm") if parse_target(definition.target).obstacle() else definition


def restore(data: bytes, make: Callable[[Definition], K]) -> K:
    """The kernel of a pickle. Equal pickles give one kernel, so that it is compiled once."""
    key = hashlib.sha256(data).digest()
    kernel: K | None = _restored.get(key)
    if kernel is None:
        with loading("a pickled kernel"), deep_stack:
            kernel = make(for_this_machine(loads(data)))
        _restored.put(key, kernel, len(data))
    return kernel


def _argument(decoder: Decoder, position: Any) -> Tensor | Var:
    item = decoder.get(position, object)
    if not isinstance(item, Tensor | Var):
        raise LibraryError("an argument is neither a tensor nor a variable")
    return item


def _encode_script(script: Script, encoder: Encoder) -> dict[str, Any]:
    # With `stages`, the steps keep their meaning even if a later compiler orders operations otherwise.
    roots = encoder.add(script.roots)
    stages = [encoder.position(op) for op in operations(script.roots)]
    return {"roots": roots, "stages": stages, "steps": [list(step) for step in script.steps]}


def _decode_script(schedule: Any, decoder: Decoder) -> Script:
    positions, stages, steps = record(schedule, "roots", "stages", "steps")
    roots = decoder.all(positions, Tensor)
    expect(list(decoder.all(stages, Operation)) == operations(roots), "its schedule lists the wrong stages")
    return Script(roots, tuple([_step(*row(step, 3)) for step in typed(steps, list)]))


def _step(directive: Any, stage: Any, arguments: Any) -> Step:
    return Step(word(directive, DIRECTIVES), typed(stage, int), _tuples(typed(arguments, list)))


def _tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple([_tuples(item) for item in value])
    return typed(value, int)
