"""TVM's ways to name a device."""

from __future__ import annotations

from tecomp.errors import public
from tecomp.runtime.device import Device, as_device


@public
def device(dev_type: object = "cpu", dev_id: int = 0) -> Device:
    """The device for a name or a target: "cpu", or "llvm" or "cuda" with any options. `context` is its older name.

    >>> tecomp.device("llvm -mcpu=native", 0) == tecomp.cpu()
    True
    """
    return as_device(dev_type.strip().partition(" ")[0] if isinstance(dev_type, str) else dev_type or "cpu", dev_id)


context = device


@public
def cpu(dev_id: int = 0) -> Device:
    """The CPU.

    >>> tecomp.cpu()
    cpu(0)
    """
    return device("cpu", dev_id)


@public
def cuda(dev_id: int = 0) -> Device:
    """A GPU, which `exist` or not. `gpu` is its older name.

    >>> tecomp.cuda(1)
    cuda(1)
    """
    return device("cuda", dev_id)


gpu = cuda
