"""The functions of the CUDA driver that we call. Each raises unless it succeeds."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_ulonglong, c_void_p
from typing import Any

from tecomp import system
from tecomp.errors import LibraryError

_Handle, _Address = c_void_p, c_ulonglong

# By their symbols. All return an int.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(_Handle), c_int),
    "cuCtxPushCurrent_v2": (_Handle,),
    "cuCtxPopCurrent_v2": (POINTER(_Handle),),
    "cuCtxSynchronize": (),
    "cuStreamSynchronize": (_Handle,),
    "cuStreamWaitEvent": (_Handle, _Handle, c_uint),
    "cuEventCreate": (POINTER(_Handle), c_uint),
    "cuEventRecord": (_Handle, _Handle),
    "cuEventDestroy_v2": (_Handle,),
    "cuMemAlloc_v2": (POINTER(_Address), c_size_t),
    "cuMemFree_v2": (_Address,),
    "cuMemcpyHtoD_v2": (_Address, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, _Address, c_size_t),
    "cuMemcpyDtoD_v2": (_Address, _Address, c_size_t),
    "cuMemsetD8_v2": (_Address, c_ubyte, c_size_t),
    "cuModuleLoadData": (POINTER(_Handle), c_void_p),
    "cuModuleGetFunction": (POINTER(_Handle), _Handle, c_char_p),
    "cuLaunchKernel": (_Handle, *[c_uint] * 7, _Handle, POINTER(c_void_p), POINTER(c_void_p)),
}
CUDA_ERROR_OUT_OF_MEMORY = 2
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_EVENT_DISABLE_TIMING = 2


class Driver:
    def __init__(self) -> None:
        try:
            library = system.cuda_library()
            self._functions = {name: getattr(library, name) for name in SIGNATURES}
        except (OSError, AttributeError) as error:
            raise LibraryError(f"a GPU needs NVIDIA's driver, which cannot be loaded: {error}") from None
        for name, function in self._functions.items():
            function.argtypes, function.restype = SIGNATURES[name], c_int
        self._process = os.getpid()
        self.call("cuInit", 0)

    def call(self, name: str, *args: Any) -> None:
        if os.getpid() != self._process:
            raise LibraryError(
                'a GPU cannot be used after a fork from a process that used it; start processes with "spawn"'
            )
        if code := self._functions[name](*args):
            text = c_char_p()
            is_known = not self._functions["cuGetErrorString"](code, ctypes.byref(text))
            reason = (text.value or b"").decode(errors="replace") if is_known else f"error {code}"
            error = MemoryError if code == CUDA_ERROR_OUT_OF_MEMORY else LibraryError
            raise error(f"the GPU's driver failed in {name.removesuffix('_v2')}: {reason}")

    def get(self, name: str, *args: Any) -> int:
        """What a function leaves in its first parameter."""
        result = SIGNATURES[name][0]._type_()
        self.call(name, ctypes.byref(result), *args)
        return int(result.value or 0)


@functools.cache
def driver() -> Driver:
    return Driver()
