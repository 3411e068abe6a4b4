"""Writes LLVM functions as text. Scopes stay open while those inside them are written, so code can be hoisted."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tecomp.ir import dtypes
from tecomp.target import Target

POINTER = "pointer"  # stands for a dtype
BFLOAT = "bfloat"  # and so does LLVM's own type, which only an intrinsic takes

_SELDOM = 2000
# With its model of these, LLVM 22 may load all of a tile's operands first, and then spills totals at every step.
_MISTUNED = ("znver4", "znver5")
_TYPES = {"bool": "i1", "float32": "float", "float64": "double", POINTER: "ptr", BFLOAT: "bfloat"}
_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


@functools.cache
def llvm_type(dtype: str, lanes: int = 0) -> str:
    """A 16-bit float is held as its bits."""
    element = _TYPES.get(dtype) or f"i{8 * dtypes.itemsize(dtype)}"
    return f"<{lanes} x {element}>" if lanes else element


class Value(NamedTuple):
    text: str
    dtype: str
    lanes: int = 0  # 0 for a scalar

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """Its type in the name of an intrinsic."""
        element = llvm_type(self.dtype)
        return (f"v{self.lanes}" if self.lanes else "") + _SUFFIXES.get(element, element)

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.lanes)} {self.text}"


def constant(value: Any, dtype: str = dtypes.INDEX, lanes: int = 0) -> Value:
    if dtype == dtypes.INDEX and type(value) is int and -(2**63) <= value < 2**63:
        text = str(value)
    elif dtype == "bool":
        text = "true" if value else "false"
    elif dtype == "float16":
        text = str(int(np.float16(value).view(np.int16)))
    elif dtype == "bfloat16":
        text = str(int(np.float32(value).view(np.int32)) >> 16)
    elif dtypes.is_float(dtype):
        text = "0x" + struct.pack(">d", value).hex()
    else:
        text = str(dtypes.represent(value, dtype.removeprefix("u")))
    return Value(f"splat ({llvm_type(dtype)} {text})" if lanes else text, dtype, lanes)


def integers(values: Sequence[int], dtype: str = "int32") -> Value:
    return Value("<" + ", ".join([f"{llvm_type(dtype)} {value}" for value in values]) + ">", dtype, len(values))


@functools.cache
def lane_numbers(lanes: int, dtype: str = "int32") -> Value:
    return integers(range(lanes), dtype)


def _odds(taken: int, not_taken: int) -> str:
    return f', !prof !{{!"branch_weights", i32 {taken}, i32 {not_taken}}}'


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.variables: dict[Value, str] = {}
        self.functions: list[str] = []
        self._names: dict[str, str] = {}

    def internal(self, signature_and_body: str) -> str:
        """The name of an internal function; equal ones are written once."""
        if signature_and_body not in self._names:
            name = self._names[signature_and_body] = f"@task.{len(self._names)}"
            self.functions.append(f"define internal i64 {name}{signature_and_body}")
        return self._names[signature_and_body]

    def text(self) -> str:
        on_a_cpu = f'"prefer-vector-width"="{8 * self.target.vector_bytes}" "probe-stack"="inline-asm"'
        if self.target.cpu in _MISTUNED:
            on_a_cpu += ' "tune-cpu"="icelake-server"'
        attributes = f"attributes #0 = {{ nounwind {'convergent' if self.target.is_gpu else on_a_cpu} }}"
        variables = [f"{name} = internal global {value}" for value, name in self.variables.items()]
        return "\n".join([*variables, *self.declarations.values(), *self.functions, attributes, ""])


class CodeScope:
    """A function's body, a loop's, or a branch."""

    def __init__(self, label: str, depth: int, repeats: bool) -> None:
        self.first = self.label = label  # `label` is the block that is being written
        self.depth: int = depth
        self.repeats = repeats
        self.ended = False
        self.after = f"{label}.after"  # of a loop: the block that follows it
        self.lines: list[str] = []
        self.variables: dict[Value, tuple[Value, Value]] = {}  # of a loop: for each step, a variable and its start


class Builder:
    def __init__(self, module: Module) -> None:
        self.module, self.target = module, module.target
        self.prologue: list[str] = []
        self.scopes = [CodeScope("entry", 0, repeats=False)]
        self.is_busy = False  # whether it has a loop or a vector
        self.values: dict[str, Value] = {}  # by name, all but the variables of loops
        self._count = 0
        self._known: dict[Hashable, list[tuple[CodeScope, Any]]] = {}  # each value with the scope that computed it

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def emit(self, text: str, dtype: str, lanes: int = 0) -> Value:
        self._count += 1
        name = f"%v{self._count}"
        self.scopes[-1].lines.append(f"{name} = {text}")
        value = self.values[name] = Value(name, dtype, lanes)
        return value

    def at_entry(self, text: str, dtype: str) -> Value:
        name = self.fresh()
        self.prologue.append(f"{name} = {text}")
        value = self.values[name] = Value(name, dtype)
        return value

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        dtype = "bool" if "cmp" in instruction else a.dtype
        return self.emit(f"{instruction} {a}, {b.text}", dtype, a.lanes)

    def convert(self, instruction: str, value: Value, dtype: str) -> Value:
        if value.type == llvm_type(dtype, value.lanes):
            return value._replace(dtype=dtype)
        return self.emit(f"{instruction} {value} to {llvm_type(dtype, value.lanes)}", dtype, value.lanes)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.emit(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def call(self, name: str, args: Sequence[Value], dtype: str | None, lanes: int = 0) -> Value:
        """With no `dtype`, the function returns nothing."""
        result = llvm_type(dtype, lanes) if dtype else "void"
        if name not in self.module.declarations:
            self.module.declarations[name] = f"declare {result} @{name}({', '.join([arg.type for arg in args])})"
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        if dtype is None:
            self.line(text)
            return constant(0)
        return self.emit(text, dtype, lanes)

    def intrinsic(self, name: str, *args: Value) -> Value:
        return self.call(f"llvm.{name}.{args[0].suffix}", args, args[0].dtype, args[0].lanes)

    def across(self, operation: str, vector: Value) -> Value:
        return self.call(f"llvm.vector.reduce.{operation}.{vector.suffix}", [vector], vector.dtype)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self.emit(f"shufflevector {a}, {b}, {integers(lanes)}", a.dtype, len(lanes))

    def extract(self, vector: Value, lane: int) -> Value:
        return self.emit(f"extractelement {vector}, i32 {lane}", vector.dtype)

    def gather(self, scalars: Sequence[Value]) -> Value:
        vector = Value("poison", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.emit(f"insertelement {vector}, {scalar}, i32 {lane}", vector.dtype, vector.lanes)
        return vector

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.is_constant:
            return Value(f"splat ({value})", value.dtype, lanes)
        kind = llvm_type(value.dtype, lanes)
        one = self.emit(f"insertelement {kind} poison, {value}, i32 0", value.dtype, lanes)
        return self.emit(f"shufflevector {one}, {kind} poison, <{lanes} x i32> zeroinitializer", value.dtype, lanes)

    def from_memory(self, value: Value) -> Value:
        """A constant, read where it is used: LLVM cannot tell that nothing writes to it."""
        one = value._replace(lanes=min(value.lanes, self.target.vector_bytes // dtypes.itemsize(value.dtype)))
        name = self.module.variables.setdefault(one, f"@number.{len(self.module.variables)}")
        loaded = self.emit(f"load {one.type}, ptr {name}", one.dtype, one.lanes)
        return loaded if one == value else self.shuffle(loaded, loaded, [x % one.lanes for x in range(value.lanes)])

    def offset(self, pointer: Value, dtype: str, count: Value) -> Value:
        """`count` elements on. Each of its lanes gives a pointer."""
        element = "i8" if dtype == "bool" else llvm_type(dtype)
        return self.emit(f"getelementptr {element}, {pointer}, {count}", POINTER, count.lanes)

    def any(self, condition: Value) -> Value:
        return self.across("or", condition) if condition.lanes else condition

    def cached(self, key: Hashable) -> Any:
        """What was remembered under `key` in a scope that is open, or None."""
        scopes = self.scopes
        for scope, value in reversed(self._known.get(key, ())):
            if scope.depth < len(scopes) and scopes[scope.depth] is scope:
                return value
        return None

    def remember(self, key: Hashable, value: Any) -> None:
        """Until the current scope ends."""
        known = self._known.setdefault(key, [])
        while known and known[-1][0].ended:
            known.pop()
        known.append((self.scopes[-1], value))

    def holder(self, key: Hashable) -> int:
        """The depth of the scope from which `cached` takes its answer."""
        return max([scope.depth for scope in self.scopes for holder, _ in self._known[key] if holder is scope])

    def home(self, depth: int) -> int:
        """Where to put code that needs what `depth` defines: outside every loop it can be, but no further out."""
        scopes = self.scopes
        while depth + 1 < len(scopes) and not scopes[depth + 1].repeats:
            depth += 1
        return depth

    def hoisted(self, key: Hashable, depth: int, make: Callable[[], Value]) -> Value:
        """Remember a value that is safe to compute anywhere."""
        inner = self.scopes
        self.scopes = inner[: self.home(depth) + 1]
        self.remember(key, value := make())
        self.scopes = inner
        return value

    @contextmanager
    def _scope(self, repeats: bool) -> Iterator[CodeScope]:
        outer = self.scopes
        scope = CodeScope(self.fresh("b"), len(outer), repeats)
        self.scopes = [*outer, scope]
        yield scope
        self.scopes, scope.ended = outer, True

    def start_block(self, label: str) -> None:
        self.line(f"{label}:")
        self.scopes[-1].label = label

    def branch(
        self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any], rare: bool = False
    ) -> Any:
        """Each arm gives None, or a value for the result."""
        arms = []
        for write in (then, otherwise):
            with self._scope(repeats=False) as scope:
                arms.append((scope, write()))
        (yes, a), (no, b), after = *arms, self.fresh("b")
        self.line(f"br {condition}, label %{yes.first}, label %{no.first}" + _odds(1, _SELDOM) * rare)
        for scope in (yes, no):
            self.scopes[-1].lines += [f"{scope.first}:", *scope.lines, f"br label %{after}"]
        self.start_block(after)
        if a is None:
            return None
        return self.emit(f"phi {a.type} [{a.text}, %{yes.label}], [{b.text}, %{no.label}]", a.dtype, a.lanes)

    def loop(
        self, start: Value, stop: Value, body: Callable[[Value], None], steps: int = 16, stride: Value | None = None
    ) -> None:
        """`steps` is a guess, by which LLVM gives out registers. With a `stride`, `multiple` does not apply.

        The variables are frozen to hide them from LLVM's strength reduction, which would take a third of its time
        and crowd the registers of outer loops. `multiple` does the part of that which pays.
        """
        counter, self.is_busy = Value(self.fresh(), dtypes.INDEX), True
        with self._scope(repeats=True) as scope:
            scope.variables[stride or constant(1)] = counter, start
            body(counter)
            following = [
                self.emit(f"freeze {self.binary('add', variable, step)}", dtypes.INDEX)
                for step, (variable, _) in scope.variables.items()
            ]
            again = self.binary("icmp slt" if stride else "icmp ne", following[0], stop)
        ways = f"label %{scope.first}, label %{scope.after}"
        self.line(f"br {self.binary('icmp slt', start, stop)}, {ways}{_odds(steps, 1)}")
        outer = self.scopes[-1]
        phis = [
            f"{variable.text} = phi i64 [{first.text}, %{outer.label}], [{later.text}, %{scope.label}]"
            for (variable, first), later in zip(scope.variables.values(), following, strict=True)
        ]
        outer.lines += [f"{scope.first}:", *phis, *scope.lines, f"br {again}, {ways}{_odds(steps - 1, 1)}"]
        self.start_block(scope.after)

    def break_if(self, condition: Value) -> None:
        """Directly inside a loop."""
        onward = self.fresh("b")
        self.line(f"br {condition}, label %{self.scopes[-1].after}, label %{onward}{_odds(1, 16)}")
        self.start_block(onward)

    def multiple(self, depth: int, factor: Value) -> Value:
        """The counter of the loop at `depth` times a factor from outside it, kept up by additions."""
        variables = self.scopes[depth].variables
        if factor not in variables:
            start = variables[constant(1)][1]
            first = self.hoisted((start, factor), depth - 1, lambda: self.binary("mul", start, factor))
            variables[factor] = Value(self.fresh(), dtypes.INDEX), first
        return variables[factor][0]
