"""Runs a user's function with globals, cells and defaults of ours, through which it sees the outside."""

from __future__ import annotations

import builtins
import contextlib
import operator
import types
from collections.abc import Callable
from typing import Any

from tecomp.frontends.python.bytecode import survey
from tecomp.frontends.python.capture import Capture, active, current
from tecomp.frontends.python.outside import adopt, held
from tecomp.frontends.python.places import Store
from tecomp.frontends.python.steps import Step, lacks
from tecomp.frontends.python.syntax.rewriting import rewritten
from tecomp.frontends.python.watched import Mode


class Namespace(dict[str, Any]):
    """Stands for a module's globals. It holds only what the function has assigned, and what Python looks for there."""

    def __init__(self, real: dict[str, Any], capture: Capture, hooks: dict[str, Any]) -> None:
        names = {name: real[name] for name in "__name__ __package__ __spec__ __loader__".split() if name in real}
        super().__init__(names, __builtins__={**vars(builtins), "__import__": _import}, **hooks)
        self.real, self.given = real, dict(self)
        self.capture: Capture | None = capture

    def __missing__(self, name: str) -> Any:
        if self.capture is None or self.capture is not active():
            return self.real[name]
        if name in self.real or (id(self.real), name) in self.capture.places.stores:
            label = name if self.get("__name__") == "__main__" else f"{self.get('__name__')}.{name}"
            return self.capture.places.read((id(self.real), name), Step(operator.getitem, self.real, name), label)
        self.capture.require_once((id(self.real), name), Step(lacks, self.real, name))
        return held(vars(builtins)[name])


def _import(name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    module = builtins.__import__(name, scope, local, fromlist, level)
    is_statement = fromlist != []  # C code that imports passes an empty list
    return held(module) if is_statement and active() else module


class Scopes:
    def __init__(self, hooks: dict[str, Any]) -> None:
        self._hooks = hooks
        self._namespaces: dict[int, Namespace] = {}
        self._cells: dict[int, tuple[types.CellType, types.CellType]] = {}  # the real one, and ours
        self._functions: dict[types.FunctionType, Callable[..., Any]] = {}

    def followed(self, function: types.FunctionType) -> Callable[..., Any]:
        if function not in self._functions:
            self._functions[function] = self._copy(function)
        return self._functions[function]

    def _copy(self, function: types.FunctionType) -> Callable[..., Any]:
        capture, original = current(), function.__code__
        capture.require(Step(operator.is_, Step(getattr, function, "__code__"), original))  # a notebook may reload it
        real = getattr(function.__globals__, "real", function.__globals__)
        if id(real) not in self._namespaces:
            self._namespaces[id(real)] = Namespace(real, capture, self._hooks)
        namespace, names = self._namespaces[id(real)], survey(original)
        cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
        capture.compares_identity |= names.compares_identity
        for name, is_tally in [*[(name, True) for name in names.tallied], *[(name, False) for name in names.used]]:
            capture.places.note_use((id(cells[name]), "") if name in cells else (id(real), name), is_tally)
        for name in (names.in_classes & real.keys()) - namespace.keys():  # a class body does not ask `__missing__`
            namespace[name] = namespace.given[name] = namespace[name]
        code = rewritten(original, original.co_filename)
        closure = [self._cell(cells[name], f"{function.__qualname__}.{name}") for name in code.co_freevars]
        copy = types.FunctionType(code, namespace, function.__name__, None, tuple(closure))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                values = adopt(Step(getattr, function, name), f"{function.__qualname__}.{name}", Mode.CAPTURED)
                setattr(copy, name, values if isinstance(values, tuple) else dict(values))
        return copy

    def _cell(self, real: types.CellType, label: str) -> types.CellType:
        if id(real) not in self._cells:
            self._cells[id(real)] = real, types.CellType()
            if not _is_empty(real):
                value = current().places.read((id(real), ""), Step(getattr, real, "cell_contents"), label)
                self._cells[id(real)][1].cell_contents = value
        return self._cells[id(real)][1]

    def stands_in(self, cell: types.CellType) -> bool:
        return any(cell is ours for _, ours in self._cells.values())

    def flush(self) -> None:
        """Tell the places of the globals and the cells that have been assigned."""
        places = current().places
        for namespace in self._namespaces.values():
            for name, value in list(namespace.items()):
                if namespace.given.get(name, namespace) is not value and name != "__warningregistry__":
                    places.write((id(namespace.real), name), Store(operator.setitem, namespace.real, name, value))
                    del namespace[name]
        for real, ours in self._cells.values():
            if not _is_empty(ours):
                places.write((id(real), ""), Store(setattr, real, "cell_contents", ours.cell_contents, ours))

    def close(self) -> None:
        """A function that was made while tracing may outlive it, as a callback does. It then sees the real values."""
        for real, ours in self._cells.values():
            with contextlib.suppress(ValueError):
                ours.cell_contents = real.cell_contents
        for namespace in self._namespaces.values():
            namespace.capture = None


def _is_empty(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return True
    return False
