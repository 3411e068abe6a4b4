"""Expressions and loop programs as Python-like text."""

from __future__ import annotations

import keyword
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tecomp.ir import dtypes, make
from tecomp.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Call,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Read,
    Reduce,
    Reinterpret,
    Select,
    Var,
)  # fmt: skip
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import (
    Alias,
    Allocate,
    Barrier,
    Block,
    Break,
    Buffer,
    Clock,
    Combine,
    Dispatch,
    Download,
    Exchange,
    Fail,
    For,
    Free,
    If,
    Invoke,
    Launch,
    Let,
    OwnFrame,
    Prefetch,
    Procedure,
    Stmt,
    Store,
    Transpose,
    expressions,
)  # fmt: skip
from tecomp.ir.traverse import walk

# Symbol and precedence, as in Python.
_INFIX = {
    "eq": ("==", 4), "ne": ("!=", 4), "lt": ("<", 4), "le": ("<=", 4), "or": ("|", 5), "xor": ("^", 6),
    "and": ("&", 7), "shl": ("<<", 8), "shr": (">>", 8), "add": ("+", 9), "sub": ("-", 9), "mul": ("*", 10),
    "div": ("/", 10), "floordiv": ("//", 10), "floormod": ("%", 10),
}  # fmt: skip
_COMPARISON, _UNARY, _ATOM = 4, 11, 12
_LONGEST = 2_000  # characters of one expression; sharing can make its full text exponentially long
_SHARED_DEPTH = 6  # a repeated subexpression this deep gets a name in a program


class Names:
    """Gives each variable, tensor and buffer a distinct Python identifier close to its label."""

    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self._names: dict[object, str] = {}
        self._taken = set(reserved)
        self._suffixes: Counter[str] = Counter()

    def __call__(self, thing: Var | Tensor | Buffer) -> str:
        if thing not in self._names:
            base = thing.name if thing.name.isidentifier() else re.sub(r"\W|^(?=\d)|^$", "_", thing.name, flags=re.A)
            name = base
            while name in self._taken or keyword.iskeyword(name):
                self._suffixes[base] += 1
                name = f"{base}_{self._suffixes[base]}"
            self._taken.add(name)
            self._names[thing] = name
        return self._names[thing]


class Printer:
    """With no `Names`, things print under their own labels, as messages want."""

    def __init__(self, names: Names | None = None) -> None:
        self.name = names or (lambda thing: thing.name)

    def expr(self, root: Expr, named: dict[Expr, str] | None = None) -> str:
        named = named or {}
        texts: dict[Expr, tuple[str, int]] = {}
        for node in walk(root, enter=lambda node: node not in named):
            text, precedence = (named[node], _ATOM) if node in named else self._node(node, texts)
            texts[node] = (text if len(text) <= _LONGEST else text[:_LONGEST] + "…", precedence)
        return texts[root][0]

    def shape(self, shape: Sequence[Expr]) -> str:
        return "(" + ", ".join([self.expr(size) for size in shape]) + ("," if len(shape) == 1 else "") + ")"

    def _node(self, node: Expr, texts: dict[Expr, tuple[str, int]]) -> tuple[str, int]:
        def at(arg: Expr, least: int = 0) -> str:
            text, precedence = texts[arg]
            return text if precedence >= least else f"({text})"

        listed = ", ".join([at(arg) for arg in node.args])
        match node:
            case Var():
                return self.name(node), _ATOM
            case Const():
                text = _literal(node)
                return text, _UNARY if text.startswith("-") else _ATOM
            case Call(op, (a, b)) if op in _INFIX:
                symbol, level = _INFIX[op]
                return f"{at(a, level + (level == _COMPARISON))} {symbol} {at(b, level + 1)}", level
            case Call("not", (a,)) if node.dtype == "bool":
                return f"not {at(a, 3)}", 3
            case Call("neg" | "not" as op, (a,)):
                return ("-" if op == "neg" else "~") + at(a, _UNARY), _UNARY
            case Call("fma", (a, b, c)):
                return f"{at(c, 9)} + {at(a, 10)} * {at(b, 11)}", 9
            case Call("rounded", (a,)):
                return texts[a]
            case Call(op):
                return f"{op}({listed})", _ATOM
            case Cast():
                return f"{node.dtype}({listed})", _ATOM
            case Reinterpret() if node.dtype == node.args[0].dtype:
                return texts[node.args[0]]
            case Reinterpret():
                return f"{at(node.args[0], _ATOM)}.view({node.dtype})", _ATOM
            case Select():
                condition, then, otherwise = node.args
                if otherwise is FALSE:
                    return f"{at(condition, 2)} and {at(then, 2)}", 2
                if then is TRUE:
                    return f"{at(condition, 1)} or {at(otherwise, 1)}", 1
                return f"{at(then, 1)} if {at(condition, 1)} else {at(otherwise)}", 0
            case Read():
                return f"{self.name(node.tensor)}[{listed or '()'}]", _ATOM
            case Load():
                return f"{self.name(node.buffer)}[{listed or '()'}]", _ATOM
            case Checked():
                return f"checked({at(node.args[0])})", _ATOM
        assert isinstance(node, Reduce)
        several = len(node.sources) > 1
        text = "(" + ", ".join([at(source) for source in node.sources]) + ")" if several else at(node.sources[0], 1)
        for var, start, stop in node.ranges:
            text += f" for {self.name(var)} in range({'' if start is ZERO else at(start) + ', '}{at(stop)})"
        if node.where is not TRUE:
            text += f" if {at(node.where, 1)}"
        if node.init:
            text = f"({text}), init={', '.join([at(value) for value in node.init])}"
        return f"{node.reducer.name}({text})" + (f"[{node.index}]" if several else ""), _ATOM

    def block(self, block: Block, indent: str) -> Iterator[str]:
        if not block:
            yield f"{indent}pass"
        for stmt in block:
            named: dict[Expr, str] = {}
            for node in _shared(expressions(stmt)):
                name = self.name(Var("t"))
                yield f"{indent}{name} = {self.expr(node, named)}"
                named[node] = name
            yield indent + self._line(stmt, named)
            if isinstance(stmt, For | Launch):
                yield from self.block(stmt.body, indent + "    ")
            elif isinstance(stmt, If):
                yield from self.block(stmt.then, indent + "    ")
                if stmt.otherwise:
                    yield f"{indent}else:"
                    yield from self.block(stmt.otherwise, indent + "    ")

    def _line(self, stmt: Stmt, named: dict[Expr, str]) -> str:
        def text(node: Expr) -> str:
            return self.expr(node, named)

        match stmt:
            case For():
                span = text(stmt.extent)
                if stmt.start is not ZERO:
                    span = f"{text(stmt.start)}, {text(make.add(stmt.start, stmt.extent))}"
                if stmt.kind == "vectorized" and make.constant(stmt.extent) != stmt.bound:
                    span += f", lanes={stmt.bound}"
                return f"for {self.name(stmt.var)} in {'range' if stmt.kind == 'serial' else stmt.kind}({span}):"
            case Store():
                return f"{text(Load(stmt.buffer, stmt.indices))} = {text(stmt.value)}"
            case Let():
                return f"{self.name(stmt.var)} = {text(stmt.value)}"
            case If():
                return f"if {text(stmt.condition)}:"
            case Break():
                return f"if {text(stmt.condition)}: break"
            case Alias():
                return f"{self.name(stmt.buffer)} = {self.name(stmt.memory)}"
            case Allocate(buffer):
                return f'{self.name(buffer)} = {buffer.scope}({self.shape(buffer.shape)}, "{buffer.dtype}")'
            case Free():
                return f"del {self.name(stmt.buffer)}"
            case Fail():
                return f"fail({stmt.site}, {text(stmt.detail)})"
            case Invoke():
                *inputs, output = [self.name(buffer) for buffer in stmt.buffers]
                return f"{output}[...] = callback({', '.join(inputs)})"
            case Dispatch():
                given = [item for item in stmt.arguments if item is not None]
                shown = [self.name(item) if isinstance(item, Buffer) else text(item) for item in given]
                return f"function{stmt.number}({', '.join(shown)})"
            case OwnFrame():
                return f"{self.name(stmt.buffer)} = {self.name(stmt.buffer)}.copy()"
            case Launch():
                return f"with launch(threads={stmt.threads}):"
            case Barrier():
                return "barrier()"
            case Exchange():
                return f"exchange({self.name(stmt.buffer)}, {stmt.distance})"
            case Combine():
                return f"combine({', '.join(map(self.name, stmt.totals))}, {stmt.axis})"
            case Download():
                return f"{self.name(stmt.buffer)}[...] = download({self.name(stmt.source)})"
            case Clock():
                return f"{self.name(stmt.buffer)}[{stmt.index}] = clock()"
            case Prefetch():
                return f"prefetch({text(Load(stmt.buffer, stmt.indices))})"
            case Transpose():
                row = f"{self.name(stmt.source)}[{text(stmt.index)}:][:{text(stmt.tile.shape[0])}]"
                rows = f"{row} for {self.name(stmt.row)} in range({text(stmt.tile.shape[0])})"
                return f"{self.name(stmt.tile)} = transpose({rows})"


def _literal(node: Const) -> str:
    if not dtypes.is_float(node.dtype) or node.dtype == "float64" or not math.isfinite(node.value):
        return repr(node.value)
    shortened = (float(f"{node.value:.{digits}g}") for digits in range(1, 18))
    return repr(next(value for value in shortened if dtypes.represent(value, node.dtype) == node.value))


def _shared(roots: Sequence[Expr]) -> list[Expr]:
    nodes = walk(*roots, enter=lambda node: not isinstance(node, Reduce))
    uses = Counter([arg for node in nodes if not isinstance(node, Reduce) for arg in node.args])
    return [node for node in nodes if uses[node] > 1 and node.depth >= _SHARED_DEPTH and node.dtype != dtypes.INDEX]


def format_expr(node: Expr) -> str:
    return Printer().expr(node)


def format_shape(shape: Sequence[Expr]) -> str:
    return Printer().shape(shape)


def format_procedure(program: Procedure) -> str:
    printer = Printer(Names())
    params = [
        f'{printer.name(param)}: Buffer({printer.shape(param.shape)}, "{param.dtype}")'
        if isinstance(param, Buffer)
        else f"{printer.name(param)}: {param.dtype}"
        for param in program.params
    ]
    head = f"def {Names()(Var(program.name))}({', '.join(params)}):"
    return "\n".join([head, *printer.block(program.body, "    ")])
