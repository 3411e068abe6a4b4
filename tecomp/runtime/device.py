"""`Device`: the CPU, or one GPU."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

from tecomp.errors import LibraryError, public
from tecomp.runtime.cuda.gpu import gpu

_KINDS = {"cpu": "cpu", "llvm": "cpu", "cuda": "cuda", "gpu": "cuda"}


@dataclass(frozen=True)
class Device:
    """Where an array lives."""

    kind: str = "cpu"
    number: int = 0

    @property
    def exist(self) -> bool:
        """Whether this machine has it, and a driver for it.

        >>> tecomp.cpu().exist
        True
        """
        try:
            return self.kind == "cpu" or bool(gpu(self.number))
        except LibraryError:
            return False

    @public
    def sync(self) -> None:
        """Wait until the calls that were made on it have finished."""
        if self.kind != "cpu":
            with gpu(self.number).current() as current:
                current.finish()

    def __repr__(self) -> str:
        return f"{self.kind}({self.number})"


CPU = Device()


def as_device(device: object, number: object = 0) -> Device:
    if device is None or isinstance(device, Device):
        return device or CPU
    if not isinstance(device, str) or device not in _KINDS:
        raise LibraryError(f'unknown device {device!r}: choose "cpu" or "cuda"')
    if _KINDS[device] == "cpu" and number != 0:
        raise LibraryError(f"unknown device number {number!r}: the CPU, with all its cores, is device 0")
    if not isinstance(number, numbers.Integral) or number < 0:
        raise LibraryError(f"unknown device number {number!r}: GPUs count from 0")
    return Device(_KINDS[device], int(number))
