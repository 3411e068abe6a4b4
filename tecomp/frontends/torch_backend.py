"""`torch_backend`, which imports PyTorch only when it is called."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from tecomp.errors import LibraryError, public


def require_torch(user: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise LibraryError(f"{user} needs PyTorch: pip install torch")


@public
def torch_backend(freeze: bool = False, strict: bool = False) -> Callable[..., Any]:
    """A back end for `torch.compile`. The name `"tecomp"` gives the same one with the defaults.

    With `freeze`, a call that needs no gradients takes the parameters for constants. An operator with no formula runs
    in PyTorch, with a `PerformanceWarning`; with `strict` it is a `DefinitionError`.

    >>> import torch  # doctest: +SKIP
    >>> torch.compile(torch.nn.ReLU(), backend=tecomp.torch_backend())(torch.tensor([-1.0, 2.0]))  # doctest: +SKIP
    tensor([0., 2.])
    """
    require_torch("torch_backend")
    backend: Callable[..., Any] = importlib.import_module("tecomp.frontends.torch.backend").Backend(freeze, strict)
    return backend
