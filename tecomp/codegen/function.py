"""What one LLVM function knows: its variables and buffers, the vector that it is inside, and its way out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tecomp.codegen.builder import POINTER, Builder, Module, Value, constant, llvm_type
from tecomp.codegen.splitting import LONG_FUNCTION, split
from tecomp.ir import frame, make
from tecomp.ir.expr import Expr, Var
from tecomp.ir.loops import Buffer

FRAME = Var("frame", POINTER)


class Vector(NamedTuple):
    """The state of a vectorized loop. Outside one, there are no lanes."""

    lanes: int = 0
    lane: Var | None = None
    varying: frozenset[Var] = frozenset()
    extent: Expr | None = None  # how many lanes the loop has, from 1 up, if that may be less than all
    masks: tuple[Expr, ...] = ()  # pure, and each within the one before; the extent's is first

    @property
    def conditional(self) -> bool:
        """Whether a condition masks it too, so that any lane, or all, may be idle."""
        return len(self.masks) > (self.extent is not None)


class FunctionWriter(Builder):
    """`external` writes into the prologue whatever fetches a variable or a buffer that the function does not define."""

    def __init__(
        self, module: Module, external: Callable[[FunctionWriter, Var | Buffer], Value], is_task: bool = False
    ) -> None:
        super().__init__(module)
        self.is_task = is_task  # whether other threads may run it, and fail, at the same time
        self._external = external
        self._bound: dict[Var | Buffer, tuple[Value, int]] = {}
        self.vector = Vector()
        self.innermost: Var | None = None  # the variable of the loop that it is in, if that holds no other
        self.stores: Counter[Buffer] = Counter()  # changes whenever a buffer may have
        self.stack_bytes = 0
        self.heap_slots = 0  # of `%heap`, which holds what to free on the way out
        self._interrupt: Value | None = None
        self._frames: tuple[Value, Value, Value] | None = None  # the shared one, its own copy, and their bytes

    def bind(self, thing: Var | Buffer, value: Value, depth: int | None = None) -> None:
        self._bound[thing] = value, len(self.scopes) - 1 if depth is None else depth
        if isinstance(thing, Var) and value.lanes:
            self.is_busy = True
            self.vector = self.vector._replace(varying=self.vector.varying | {thing})

    def name(self, value: Value) -> Var:
        """A variable for a value, so that expressions can use it."""
        var = Var("value", value.dtype)
        self.bind(var, value)
        return var

    def lookup(self, thing: Var | Buffer) -> tuple[Value, int]:
        """Its value, and the depth of the scope that defines it."""
        if thing not in self._bound:
            self._bound[thing] = self._external(self, thing), 0
        return self._bound[thing]

    def depth(self, node: Expr) -> int:
        """Of the outermost scope in which it can be evaluated."""
        if not node.pure:
            return len(self.scopes) - 1
        deepest = 0
        for var in node.free:
            if (bound := self._bound.get(var)) and bound[1] > deepest:
                deepest = bound[1]
        return deepest

    def varies(self, node: Expr) -> bool:
        return not node.free.isdisjoint(self.vector.varying)

    @contextmanager
    def inside(self, vector: Vector) -> Iterator[None]:
        outer, self.vector = self.vector, vector
        yield
        self.vector = outer

    def slot(self, base: Value, number: int) -> Value:
        return self.offset(base, "int64", constant(number))

    def words(self, values: Sequence[Value]) -> Value:
        """An array on the stack, with one value in each 8 bytes."""
        array = self.at_entry(f"alloca [{max(len(values), 1)} x i64]", POINTER)
        for number, value in enumerate(values):
            self.line(f"store {value}, {self.slot(array, number)}")
        return array

    def leave_if(self, condition: Value, status: Callable[[], Value]) -> None:
        def leave() -> None:
            self.line(f"store {status()}, ptr %status")
            self.line("br label %exit")
            self.start_block(self.fresh("b"))

        self.branch(condition, leave, lambda: None, rare=True)

    def copy_frame(self, buffer: Buffer) -> None:
        """From now on it has a frame of its own. If a check fails there before any other's, that is copied back."""
        shared, size = self.lookup(FRAME)[0], constant(8 * (make.constant(buffer.shape[0]) or 0))
        own = self.at_entry(f"alloca [{size.text} x i8], align 8", POINTER)
        self.prologue += [f"call void @llvm.memcpy.p0.p0.i64({own}, {shared}, {size}, i1 false)", f"store i64 0, {own}"]
        self.bind(FRAME, own, depth=0)
        self.bind(buffer, own, depth=0)
        self._frames = shared, own, size

    def _publish_failure(self, shared: Value, own: Value, size: Value) -> None:
        status = self.emit("load i64, ptr %status", "int64")
        copy = f"call void @llvm.memcpy.p0.p0.i64({shared}, {own}, {size}, i1 false)"
        is_check = self.binary("icmp sgt", status, constant(0))
        self.branch(is_check, lambda: self._if_first(shared, status, lambda: self.line(copy)), lambda: None, rare=True)

    def _if_first(self, base: Value, site: Value, report: Callable[[], None]) -> None:
        pair = self.emit(f"cmpxchg {self.slot(base, frame.SITE)}, i64 0, {site} monotonic monotonic", "int64")
        self.branch(self.emit(f"extractvalue {{i64, i1}} {pair.text}, 1", "bool"), report, lambda: None)

    def poll(self) -> None:
        """Give up if the call was interrupted."""
        if self._interrupt is None:
            slot = self.at_entry(f"getelementptr i64, {self.lookup(FRAME)[0]}, i64 {frame.INTERRUPT}", POINTER)
            given = self.at_entry(f"load ptr, {slot}", POINTER)
            absent = self.at_entry(f"icmp eq {given}, null", "bool")
            self._interrupt = self.at_entry(f"select {absent}, {slot}, {given}", POINTER)  # then the slot holds 0
        flag = self.emit(f"load volatile i64, {self._interrupt}", "int64")
        self.leave_if(self.binary("icmp ne", flag, constant(0)), lambda: constant(frame.INTERRUPTED))

    def fail_if(self, condition: Value, site: int, detail: Callable[[], Value]) -> None:
        def report() -> Value:
            base = self.lookup(FRAME)[0]
            if not self.is_task:
                self.line(f"store {constant(site)}, {self.slot(base, frame.SITE)}")
                self.line(f"store {detail()}, {self.slot(base, frame.DETAIL)}")
                return constant(site)
            self._if_first(
                base, constant(site), lambda: self.line(f"store {detail()}, {self.slot(base, frame.DETAIL)}")
            )
            return constant(site)

        self.leave_if(condition, report)

    def text(self, parameters: str) -> str:
        """Everything after the function's name."""
        care = "" if self.is_busy else "optnone noinline "  # code that runs once is not worth LLVM's time
        head = ["entry:", "%status = alloca i64", "store i64 0, ptr %status"]
        self.line("br label %exit")
        self.start_block("exit")
        if self._frames:
            self._publish_failure(*self._frames)
        if self.heap_slots:
            kind = f"[{self.heap_slots} x {llvm_type(POINTER)}]"
            head += [f"%heap = alloca {kind}", f"store {kind} zeroinitializer, ptr %heap"]
            status = self.emit("load i64, ptr %status", "int64")
            # After success, every buffer has been freed already.
            count = self.select(self.binary("icmp ne", status, constant(0)), constant(self.heap_slots), constant(0))
            self.loop(
                constant(0), count, lambda number: self.release(self.offset(Value("%heap", POINTER), "int64", number))
            )
        self.line(f"ret {self.emit('load i64, ptr %status', 'int64')}")
        body = [*self.prologue, *self.scopes[0].lines]
        if len(body) > LONG_FUNCTION:
            body = split(self.prologue, self.scopes[0].lines, self.values, self.module, f"{care or 'noinline '}#0")
        lines = [line if line.endswith(":") else f"  {line}" for line in (*head, *body)]
        return f"({parameters}) {care}#0 {{\n" + "\n".join(lines) + "\n}"

    def release(self, slot: Value) -> None:
        self.call("tecomp_release", [self.emit(f"load ptr, {slot}", POINTER)], None)
        self.line(f"store ptr null, {slot}")
