"""Moves the straight runs of a very long LLVM function into functions of their own.

LLVM's time for one function grows faster than its length. The parts hand values over in arrays on the stack, one for
each type, where a slot is used again once its value is dead.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tecomp.codegen.builder import Module, Value

LONG_FUNCTION = 8_000  # lines; a shorter one is left whole
_SHORTEST_PART = 100  # lines that are worth a call
_LONGEST_PART = 600  # trades the time to compile for traffic through the stack

_NAME = re.compile(r"%[\w.]+")
_MOVABLE = re.compile(
    r"store |(%\w+ = )?(f?add|f?sub|f?mul|fdiv|fneg|[fi]cmp|and|or|xor|shl|[la]shr|select|load|getelementptr|bitcast"
    r"|[sz]ext|trunc|fpext|fptrunc|[su]itofp|shufflevector|insertelement|extractelement|call (?!\{)[^@%]*@llvm\.)"
)


def split(
    prologue: Sequence[str], lines: Sequence[str], values: Mapping[str, Value], module: Module, attributes: str
) -> list[str]:
    """The function's lines, with calls in place of long runs. `values` has the type of each name."""
    names = list(map(_NAME.findall, lines))
    mentions = Counter(itertools.chain.from_iterable(names))
    local = _local_addresses([*prologue, *lines])

    def is_movable(at: int) -> bool:
        return bool(_MOVABLE.match(lines[at])) and all(name in values and name not in local for name in names[at])

    splitter, body = _Splitter(values, mentions, module, attributes), list[str]()
    for movable, group in itertools.groupby(range(len(lines)), is_movable):
        run = [(lines[at], names[at]) for at in group]
        body += splitter.calls(run) if movable and len(run) >= _SHORTEST_PART else [line for line, _ in run]
    return [*prologue, *splitter.allocations(), *body]


def _local_addresses(lines: Sequence[str]) -> set[str]:
    """Those into the stack. No call may see them, or LLVM could not keep what they hold in registers."""
    found: set[str] = set()
    for line in lines:
        if " = alloca " in line or (" = getelementptr " in line and not found.isdisjoint(_NAME.findall(line))):
            found.add(line.partition(" ")[0])
    return found


class _Splitter:
    def __init__(self, values: Mapping[str, Value], mentions: Counter[str], module: Module, attributes: str) -> None:
        self._values, self._mentions, self._module, self._attributes = values, mentions, module, attributes
        self._arrays: dict[str, str] = {}  # by type
        self._lengths: Counter[str] = Counter()
        self._free: defaultdict[str, list[int]] = defaultdict(list)
        self._slots: dict[str, int] = {}  # by name
        self._serials = itertools.count()

    def allocations(self) -> list[str]:
        return [f"{array} = alloca [{self._lengths[kind]} x {kind}]" for kind, array in self._arrays.items()]

    def calls(self, run: Sequence[tuple[str, list[str]]]) -> Iterator[str]:
        size = -(-len(run) // -(-len(run) // _LONGEST_PART))
        parts = [run[at : at + size] for at in range(0, len(run), size)]
        last = {name: number for number, part in enumerate(parts) for _, names in part for name in names}
        inside = Counter([name for _, names in run for name in names])
        for number, part in enumerate(parts):
            body, seen, returned = [], dict[str, None](), []
            for line, names in part:
                defined = names[0] if line.startswith("%") else None
                for name in names:
                    if name not in seen and name is not defined:
                        yield from () if name in self._slots else self._store(name)
                        body += self._load(name)
                    seen[name] = None
                body.append(line)
                if defined and inside[defined] < self._mentions[defined]:
                    returned.append(defined)
                if defined and (last[defined] > number or defined in returned[-1:]):
                    body += self._store(defined)
            arrays = ", ".join([f"ptr noalias {array}" for array in self._arrays.values()])
            text = "\n".join([f"({arrays}) {self._attributes} {{", *body, "ret i64 0", "}"])
            yield f"call i64 {self._module.internal(text)}({arrays})"
            for name in returned:
                yield from self._load(name)
            for name in [name for name in seen if last[name] == number and name in self._slots]:
                self._free[self._values[name].type].append(self._slots.pop(name))

    def _address(self, name: str) -> tuple[str, str]:
        """A line that computes its slot's address, and the name of that."""
        kind, address = self._values[name].type, f"%slot{next(self._serials)}"
        return f"{address} = getelementptr {kind}, ptr {self._arrays[kind]}, i64 {self._slots[name]}", address

    def _store(self, name: str) -> list[str]:
        kind = self._values[name].type
        self._arrays.setdefault(kind, f"%passed{len(self._arrays)}")
        if not self._free[kind]:
            self._free[kind].append(self._lengths[kind])
            self._lengths[kind] += 1
        self._slots[name] = self._free[kind].pop()
        line, address = self._address(name)
        return [line, f"store {kind} {name}, ptr {address}"]

    def _load(self, name: str) -> list[str]:
        line, address = self._address(name)
        return [line, f"{name} = load {self._values[name].type}, ptr {address}"]
