"""Serves `tecomp_device`, by which compiled code asks for a GPU's memory and launches kernels (ir/frame.py)."""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import Any

from tecomp.ir import frame
from tecomp.runtime.cuda.gpu import Gpu, running_gpu
from tecomp.runtime.shared import immortal

_STATUS, _ANSWER, _REQUEST, _OPERANDS = range(4)
_PARAMETERS = _OPERANDS + 11  # of a launch

_failure = threading.local()  # an exception cannot cross compiled code, so it waits here until that has returned


def _serve(words: Any) -> None:
    try:
        gpu, request, status = running_gpu(), words[_REQUEST], 0
        if request == frame.LAUNCH:
            status = _launch(gpu, words)
        elif request == frame.ALLOCATE:
            words[_ANSWER] = gpu.allocate(words[_OPERANDS])
        elif request == frame.DOWNLOAD:
            gpu.call("cuMemcpyDtoH_v2", *words[_OPERANDS : _OPERANDS + 3])
        elif words[_OPERANDS]:
            gpu.release(words[_OPERANDS])
        words[_STATUS] = status
    except BaseException as error:
        vars(_failure).setdefault("error", error)


def _launch(gpu: Gpu, words: Any) -> int:
    """A kernel that checks indices is waited for, so that nothing runs after a check has failed."""
    digest, ptx, number, checks, *shape, count = words[_OPERANDS:_PARAMETERS]
    first = ctypes.addressof(words.contents) + 8 * _PARAMETERS
    parameters = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
    launch = functools.partial(
        gpu.call, "cuLaunchKernel", gpu.kernel(digest, ptx, number), *shape, 0, None, parameters, None
    )
    if not checks:
        launch()
        return 0
    report = (ctypes.c_int64 * 2)()
    address = words[_PARAMETERS] = gpu.allocate(ctypes.sizeof(report))
    try:
        gpu.call("cuMemsetD8_v2", address, 0, ctypes.sizeof(report))
        launch()
        gpu.call("cuMemcpyDtoH_v2", report, address, ctypes.sizeof(report))
    finally:
        gpu.release(address)
    words[_ANSWER] = report[frame.DETAIL]
    return int(report[frame.SITE])


_SERVE = immortal(ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))(_serve))


def imports() -> dict[str, int]:
    return {"tecomp_device": ctypes.c_int64.from_buffer(_SERVE).value}


def take_failure() -> BaseException | None:
    """What went wrong in a request of this thread's last call."""
    error: BaseException | None = vars(_failure).pop("error", None)
    return error
