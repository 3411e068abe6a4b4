"""Loop programs and automatic schedules as things to look at, and what `build` makes of its first two arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp.compiler.plan import Plan, typical_plan
from tecomp.contract import derive_contract
from tecomp.errors import DefinitionError, deep_stack, public
from tecomp.ir import graph
from tecomp.ir.expr import Var
from tecomp.ir.printer import format_procedure
from tecomp.ir.program import FunctionCall
from tecomp.ir.script import Script
from tecomp.lang.expr import Expr
from tecomp.lang.tensor import Tensor
from tecomp.notebook import rich_view
from tecomp.schedule.handles import Schedule, script_of
from tecomp.schedule.replay import replay
from tecomp.storage.definition import DEFAULT_NAME
from tecomp.target import parse_target
from tecomp.transforms.closing import whole_program

Arguments = tuple[graph.Tensor | Var, ...]


class LoopProgram:
    """Loops as they were written and scheduled by hand. `str` gives their text, and `tecomp.build` compiles them.

    >>> A = te.placeholder((4,), name="A")
    >>> print(te.create_prim_func([A, te.compute((4,), lambda i: A[i] + 1, name="B")]))
    def main(A: Buffer((4,), "float32"), B: Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[i] + 1.0
    """

    _repr_html_ = rich_view("source_html")

    def __init__(self, args: Arguments, script: Script | None, name: str | None = None) -> None:
        self._args, self._script, self._name = args, script, DEFAULT_NAME if name is None else name
        name = "main" if name is None else name
        target = "cuda" if script and any(step.directive == "bind" for step in script.steps) else "llvm"
        self._procedure = _whole_plan(args, script, auto=False, target=target, name=name).readable(name)

    def show(self) -> None:
        """Print the loops."""
        print(self)

    def __str__(self) -> str:
        return public(format_procedure)(self._procedure)

    __repr__ = __str__


def _whole_plan(args: Arguments, script: Script | None, auto: bool, target: str, name: str) -> Plan:
    """Of the whole graph as one function."""
    with deep_stack:
        (call,) = whole_program(derive_contract(args, name).body, script, auto).steps
    assert isinstance(call, FunctionCall)
    return typical_plan(call.function, parse_target(target))


def _arguments(args: Any) -> Arguments:
    if not isinstance(args, list | tuple):
        raise DefinitionError(f"expected a list of tensors and variables, such as [A, B], not {args!r}")
    nodes: list[graph.Tensor | Var] = []
    for arg in args:
        if not isinstance(arg, Tensor | Expr) or not isinstance(arg.node, graph.Tensor | Var):
            raise DefinitionError(f"an argument must be a tensor or a te.var, not {arg!r}")
        nodes.append(arg.node)
    return tuple(nodes)


def definition_of(what: Any, args: Any) -> tuple[Arguments, Script | None]:
    if isinstance(what, Schedule):
        if args is None:
            raise DefinitionError("a schedule needs its list of arguments too, as in build(s, [A, B])")
        script = script_of(what)
        return _arguments(args), script if script.steps else None
    if args is not None:
        raise DefinitionError(f"only a schedule takes a second argument, the list of tensors; got {args!r}")
    return (what._args, what._script) if isinstance(what, LoopProgram) else (_arguments(what), None)


@public
def create_prim_func(args: Sequence[Tensor | Expr]) -> LoopProgram:
    """The unscheduled loop program of these inputs, outputs and variables.

    >>> A = te.placeholder((te.var("n"),), name="A")
    >>> program = te.create_prim_func([A, te.compute(A.shape, lambda i: 2 * A[i], name="B")])
    >>> tecomp.build(program)(np.ones(2, "float32"))
    array([2., 2.], dtype=float32)
    """
    return LoopProgram(_arguments(args), None)


@public
def lower(
    what: Schedule | LoopProgram | Sequence[Tensor | Expr],
    args: Sequence[Tensor | Expr] | None = None,
    simple_mode: bool = False,
    *,
    name: str | None = None,
) -> LoopProgram:
    """The loops as written and scheduled by hand. Tensors of a schedule that `args` leaves out are added to it.

    `name` is that of the printed function, and of a kernel built from it.
    `simple_mode` is TVM's, and changes nothing.

    >>> B = te.compute((8,), lambda i: i, name="B")
    >>> s = te.create_schedule(B.op)
    >>> s[B].parallel(B.op.axis[0])
    >>> print(tecomp.lower(s, [B]))
    def main(B: Buffer((8,), "int64")):
        for i in parallel(8):
            B[i] = i
    """
    arguments, script = definition_of(what, args)
    if isinstance(what, Schedule):
        roots = script_of(what).roots
        inputs = [
            op.outputs[0] for op in graph.operations(roots) if isinstance(op, graph.Placeholder) and op.array is None
        ]
        arguments += tuple([tensor for tensor in (*inputs, *roots) if tensor not in arguments])
    return LoopProgram(arguments, script, name)


@public
def auto_schedule(args: Sequence[Tensor | Expr], target: str = "llvm") -> Schedule:
    """The schedule that `build` chooses for large, contiguous arrays. It prints as the directives that make it.

    >>> A = te.placeholder((te.var("n"),), name="A")
    >>> "vectorize" in str(tecomp.auto_schedule([A, te.compute(A.shape, lambda i: 2 * A[i], name="B")]))
    True
    """
    arguments = _arguments(args)
    steps = _whole_plan(arguments, None, auto=True, target=target, name="main").schedule.steps
    outputs = [arg for arg in arguments if isinstance(arg, graph.Tensor) and not isinstance(arg.op, graph.Placeholder)]
    return Schedule(replay(Script(tuple(outputs), tuple(steps))))
