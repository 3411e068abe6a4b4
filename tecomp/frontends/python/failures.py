"""Errors that data decides. The kernel notes the first, and runs on; Python raises it afterwards."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from tecomp.errors import DefinitionError
from tecomp.frontends.python import numbers
from tecomp.frontends.python.capture import NO_FAILURE, at_line, current
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import Step
from tecomp.lang import te
from tecomp.lang.expr import Expr
from tecomp.lang.tensor import Tensor
from tecomp.ops import control, reductions
from tecomp.ops.operands import as_tensor, stage
from tecomp.ops.sizes import Needs, proved


def fail(condition: Expr | Tensor | bool, error: Exception) -> None:
    """The call raises `error` if it comes here and `condition` holds."""
    capture = current()
    condition = condition() if isinstance(condition, Tensor) else condition
    if isinstance(condition, Expr) and condition.node.pure:
        step = capture.step_of(condition.node)
        if step is not None and not step.drawn and not step.value:
            return capture.require(Step(_is_false, step))
        if step is None and condition.dtype == "bool" and proved(~condition):
            return None
    if condition is False:
        return None
    if capture.is_catching:
        error = DefinitionError(at_line(f"data raised {error!r}, which a `try` cannot catch under jit; test for it"))
    capture.errors.append(error)
    old = numbers.formula(capture.status["failure"])
    new = te.minimum(old, te.if_then_else(condition, len(capture.errors) - 1, NO_FAILURE))
    capture.status["failure"] = Number(as_tensor(new)().node, None)
    return None


def compute_anyway(tensor: Tensor) -> None:
    """Make the note of failures depend on `tensor`, and stay as it is."""
    status, flag = current().status, reductions.any(tensor)
    new = te.minimum(numbers.formula(status["failure"]), NO_FAILURE + flag().astype("int64"))
    status["failure"] = Number(as_tensor(new)().node, None)


def raised_by_kernel(results: Sequence[Tensor]) -> list[Tensor]:
    """The results, for a graph with no Python around it. A noted error becomes a `ShapeError` that quotes it."""
    capture = current()
    if capture.errors and results:
        noted: Any = control.size_from(numbers.formula(capture.status["failure"]), "error")
        needs = Needs("a check")
        for number, error in enumerate(capture.errors):
            needs.that(noted != number, f"the function raises {type(error).__name__}: {error}")
        passed = stage("a check", (), lambda: te.const(True), needs)
        results = [_after(passed, result) for result in results]
    return control.bind_sizes(results)


def _after(passed: Tensor, result: Tensor) -> Tensor:
    zero = te.const(0, result.dtype)
    return stage(result.name, result.shape, lambda *at: te.if_then_else(passed(), result(*at), zero))


def _is_false(value: Any) -> bool:
    return not value


def raise_noted(failure: Any, errors: Sequence[Exception]) -> None:
    if failure != NO_FAILURE:
        raise copy.copy(errors[int(failure)])
