"""A strict stand-in for the CUDA driver, whose kernels run in the emulator.

Its addresses cannot be touched by the CPU, and work is queued until something waits for it. Whatever the real driver
would refuse, or would leave undefined, is noted in `faults`. With TECOMP_REAL_GPU=1 the tests use the real driver.
"""

import collections
import ctypes
import functools
import itertools
import math
import os
import threading
import traceback

from tecomp import system
from tecomp.runtime import llvm
from tecomp.runtime.cuda import driver, gpu
from tests.gpu import emulator
from tests.support import guard

IS_REAL = os.environ.get("TECOMP_REAL_GPU") == "1"
REMOTE = 1 << 62  # the bit that makes an address a GPU's
CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_ILLEGAL_ADDRESS = 1, 700
_NO_CONTEXT = ("cuInit", "cuGetErrorString", "cuDevice", "cuCtxPush")
_MARK = "// IR "


class Refusal(Exception):
    """An error code that is no fault of the caller's."""


class StandIn:
    devices, generation, capacity = 2, (9, 0), 1 << 32

    def __init__(self):
        self.faults, self.calls, self.failing = [], collections.Counter(), {}
        self.blocks, self.events, self.waits, self.queue = {}, {}, [], []
        self._handles, self._serials = {}, itertools.count(4096)
        self._thread, self._lock = threading.local(), threading.RLock()
        self._text = ctypes.create_string_buffer(b"the stand-in says no")

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def __getattr__(self, name):
        if name not in driver.SIGNATURES:
            raise AttributeError(name)
        return ctypes.CFUNCTYPE(ctypes.c_int, *driver.SIGNATURES[name])(functools.partial(self._serve, name))

    def _serve(self, name, *args):
        self.calls[name] += 1
        try:
            assert self.calls["cuInit"], "cuInit must come first"
            assert self.contexts or name.startswith(_NO_CONTEXT), "there is no current context"
            with self._lock:
                return self.failing.pop(name, 0) or getattr(self, "_" + name[2:].removesuffix("_v2"))(*args) or 0
        except Refusal as refusal:
            return refusal.args[0]
        except BaseException:
            self.faults.append(f"{name}: {traceback.format_exc(limit=-2)}")
            return CUDA_ERROR_INVALID_VALUE

    def _new(self, thing):
        self._handles[handle := next(self._serials)] = thing
        return handle

    def _memory(self, address, size):
        """The CPU's address for some bytes of one block of the current context."""
        fits = [x for start, x in self.blocks.items() if start <= address and address + size <= start + len(x[0])]
        assert size and fits and fits[0][1] == self.contexts[-1], f"{size} bytes at {address:#x} are not allocated"
        return address ^ REMOTE

    def _flush(self):
        while self.queue:
            if fault := self.queue.pop(0)():
                self.faults.append(fault)
                self.queue.clear()
                raise Refusal(CUDA_ERROR_ILLEGAL_ADDRESS)

    def _Init(self, flags):
        assert flags == 0

    def _GetErrorString(self, code, text):
        ctypes.cast(text, ctypes.POINTER(ctypes.c_void_p))[0] = ctypes.addressof(self._text)

    def _DeviceGetCount(self, count):
        count[0] = self.devices

    def _DeviceGet(self, device, number):
        assert 0 <= number < self.devices
        device[0] = 100 + number

    def _DeviceGetAttribute(self, value, attribute, device):
        assert 0 <= device - 100 < self.devices
        value[0] = self.generation[attribute - driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR]

    def _DevicePrimaryCtxRetain(self, context, device):
        context[0] = 100 + device

    def _CtxPushCurrent(self, context):
        assert 0 <= context - 200 < self.devices
        self.contexts.append(context)

    def _CtxPopCurrent(self, context):
        context[0] = self.contexts.pop()

    def _CtxSynchronize(self):
        self._flush()

    def _StreamSynchronize(self, stream):
        assert stream is None
        self._flush()

    def _EventCreate(self, event, flags):
        assert flags == driver.CU_EVENT_DISABLE_TIMING
        event[0] = self._new(None)
        self.events[event[0]] = False

    def _EventRecord(self, event, stream):
        assert event in self.events and stream is None
        self.events[event] = True

    def _StreamWaitEvent(self, stream, event, flags):
        assert self.events[event] and flags == 0
        self.waits.append(stream)

    def _EventDestroy(self, event):
        del self.events[event]

    def _MemAlloc(self, address, size):
        assert size
        if size + sum(len(memory) for memory, _ in self.blocks.values()) > self.capacity:
            raise Refusal(driver.CUDA_ERROR_OUT_OF_MEMORY)
        memory = guard.guarded_empty((size,), "uint8", "start")
        address[0] = memory.ctypes.data | REMOTE
        self.blocks[address[0]] = memory, self.contexts[-1]
        emulator.machine().emulator_map(address[0], memory.ctypes.data, size)

    def _MemFree(self, address):
        self._flush()
        del self.blocks[address]
        emulator.machine().emulator_unmap(address)

    def _MemcpyHtoD(self, to, source, size):
        self._flush()
        ctypes.memmove(self._memory(to, size), source, size)

    def _MemcpyDtoH(self, to, source, size):
        self._flush()
        ctypes.memmove(to, self._memory(source, size), size)

    def _MemcpyDtoD(self, to, source, size):
        places = self._memory(to, size), self._memory(source, size)
        self.queue.append(lambda: ctypes.memmove(*places, size) and None)

    def _MemsetD8(self, to, value, size):
        place = self._memory(to, size)
        self.queue.append(lambda: ctypes.memset(place, value, size) and None)

    def _ModuleLoadData(self, module, image):
        lines = ctypes.string_at(image).decode().splitlines()
        source = "\n".join(line.removeprefix(_MARK) for line in lines if line.startswith(_MARK))
        module[0] = self._new((emulator.Module(self.tamper(source)), self.contexts[-1]))

    def tamper(self, source):
        return source

    def _ModuleGetFunction(self, function, module, name):
        assert name.decode() in self._handles[module][0].kernels
        function[0] = self._new((*self._handles[module], name.decode()))

    def _LaunchKernel(self, function, *rest):
        *shape, dynamic_bytes, stream, parameters, extra = rest
        module, context, name = self._handles[function]
        count, threads = module.kernels[name]
        assert context == self.contexts[-1] and not (dynamic_bytes or stream or extra)
        assert all(0 < x <= most for x, most in zip(shape, (2**31 - 1, 65535, 65535, 1024, 1024, 64), strict=True))
        assert math.prod(shape[3:]) <= 1024 and ",".join(map(str, shape[3:])) == threads and count <= 512
        words = [ctypes.c_int64.from_address(parameters[number]).value for number in range(count)]
        self.queue.append(lambda: module.launch(name, shape, words))


def _with_source(assembly, source, target):
    """The stand-in is given PTX, as a driver is, so the IR rides along in comments."""
    return assembly(source, target) + "".join(f"{_MARK}{line}\n" for line in source.splitlines() if target.is_gpu)


@functools.cache
def install():
    """For good, in this process. Blocks are exactly as large as was asked, so that any overrun shows."""
    if IS_REAL:
        return None
    stand_in = StandIn()
    emulator.machine()
    system.cuda_library = lambda: stand_in
    llvm.assembly = functools.partial(_with_source, llvm.assembly)
    gpu.size_class = lambda size: max(size, 1)
    driver.driver.cache_clear()
    gpu.gpu.cache_clear()
    return stand_in
