"""The spellings of TVM's classic interface, kept in one place."""

from tecomp import runtime
from tecomp.api.load import load_module
from tecomp.compat import tir, topi
from tecomp.compat.devices import context, cpu, cuda, device, gpu
from tecomp.errors import TecompError as TVMError

__all__ = ["TVMError", "context", "cpu", "cuda", "device", "gpu", "tir", "topi"]

# `tecomp.runtime` lies below the API, so it cannot import this name itself.
vars(runtime).update(load_module=load_module)
