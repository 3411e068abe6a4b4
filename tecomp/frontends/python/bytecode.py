"""The little that tracing needs to know of a function's instructions."""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_NAMES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
# These vary with what else the compiler saw in the file, and say nothing of the source.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


class Survey(NamedTuple):
    """Of a function and those inside it. A tally is the read in `name += 1`."""

    tallied: frozenset[str]
    used: frozenset[str]
    in_classes: frozenset[str]  # names that class bodies read
    compares_identity: bool


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL]


@functools.lru_cache(maxsize=4096)
def _tallies(code: types.CodeType) -> frozenset[int]:
    """The offsets within the instructions that are followed by `+=` of an integer literal."""
    steps = _instructions(code)
    return frozenset(
        offset
        for read, constant, operation in zip(steps, steps[1:], steps[2:], strict=False)
        if constant.opname in _CONSTANTS and type(constant.argval) is int and operation.argrepr == "+="
        for offset in range(read.offset, constant.offset)
    )


@functools.lru_cache(maxsize=4096)
def survey(code: types.CodeType) -> Survey:
    tallied, used, in_classes, compares = set[str](), set[str](), set[str](), False
    for each in _nested(code):
        steps = _instructions(each)
        for before, step in zip([steps[0], *steps], steps, strict=False):
            if step.opname in _NAMES:
                (tallied if step.offset in _tallies(each) else used).add(step.argval)
            if step.opname == "LOAD_NAME":
                in_classes.add(step.argval)
            compares = compares or (step.opname == "IS_OP" and before.opname not in _CONSTANTS)
    return Survey(frozenset(tallied), frozenset(used), frozenset(in_classes), compares)


def user_frame() -> types.FrameType:
    """The innermost that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tecomp."):
        frame = frame.f_back
    return frame


def is_tallying() -> bool:
    """Whether the attribute or item that the user's code is reading now is the target of `+= 1`."""
    frame = user_frame()
    return frame.f_lasti in _tallies(frame.f_code)


def meaning(code: types.CodeType) -> list[Any]:
    """Equal for two compilations of one text."""

    def operand(step: dis.Instruction) -> Any:
        if isinstance(step.argval, types.CodeType):
            return meaning(step.argval)
        if step.opcode in dis.hasjrel:
            return step.positions and step.positions.lineno
        return step.argval if isinstance(step.argval, frozenset) else repr(step.argval)

    steps = [(step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(step)) for step in _instructions(code)]
    return [code.co_varnames, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, steps]
