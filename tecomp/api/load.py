"""`tecomp.load_module`."""

from __future__ import annotations

import os

from tecomp.api.kernel import Kernel
from tecomp.errors import LibraryError, public
from tecomp.runtime.files import read_file
from tecomp.storage import kernels, trailer
from tecomp.storage.fields import loading
from tecomp.target import parse_target


@public
def load_module(path: str | os.PathLike[str]) -> Kernel:
    """The kernel in a `.tar` or `.so` file that `Kernel.export_library` wrote, with the same calls and checks.

    Both kinds hold the kernel's definition, which is compiled here. A `.tar` made for a CPU that this is not is
    compiled for this one; such a `.so` is refused. Load only files that you would trust as native code.

    >>> A = te.placeholder((te.var("n"),))
    >>> tecomp.build([A, A * 2]).export_library("double.tar")
    >>> tecomp.load_module("double.tar")(np.ones(3, "float32"))
    array([2., 2., 2.], dtype=float32)
    """
    data = read_file(path)
    with loading(os.fspath(path)):
        if not trailer.is_shared_library(data):
            return Kernel(kernels.for_this_machine(kernels.loads(data)))
        definition = kernels.loads(trailer.detach(data))
        if obstacle := parse_target(definition.target).obstacle():
            raise LibraryError(f'it was built for another CPU: {obstacle}. A ".tar" export loads on any CPU')
        return Kernel(definition)
