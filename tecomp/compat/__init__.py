"""The spellings of TVM's classic interface, kept in one place."""

from tecomp.compat import tir, topi
from tecomp.compat.devices import context, cpu, device
from tecomp.errors import TecompError as TVMError

__all__ = ["TVMError", "context", "cpu", "device", "tir", "topi"]
