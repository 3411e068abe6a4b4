"""TVM's ways to name a device. There is one, the CPU."""

from __future__ import annotations

from tecomp.errors import LibraryError, public
from tecomp.runtime.ndarray import Device, as_device


@public
def device(dev_type: object = "cpu", dev_id: int = 0) -> Device:
    """The device for a name or a target: "cpu", or "llvm" with any options. `context` is its older name.

    >>> tecomp.device("llvm -mcpu=native", 0) == tecomp.cpu()
    True
    """
    if dev_id != 0:
        raise LibraryError(f"unknown device number {dev_id!r}: the CPU, with all its cores, is device 0")
    return as_device(dev_type.strip().partition(" ")[0] if isinstance(dev_type, str) else dev_type)


context = device


@public
def cpu(dev_id: int = 0) -> Device:
    """The CPU.

    >>> tecomp.cpu()
    cpu(0)
    """
    return device("cpu", dev_id)
