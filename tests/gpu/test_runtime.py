"""Memory, streams, DLPack and errors."""

import ctypes
import gc
import os
import pickle
import sys
import warnings

import numpy as np
import pytest

import tecomp
from tecomp import nd, te
from tecomp.runtime.cuda.gpu import gpu as gpu_number
from tests.gpu.trial import mirrored
from tests.support.processes import environment, run


def doubler(target="cuda"):
    x = te.placeholder((te.var("m"), te.var("n")), name="x")
    return tecomp.build([x, x * 2], target=target)


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **options)


X = np.arange(12, dtype="float32").reshape(3, 4)


def test_an_array_goes_there_and_back(gpu):
    a = nd.array(X, gpu)
    assert (a.shape, a.dtype, a.device) == ((3, 4), "float32", gpu) and isinstance(a, nd.NDArray)
    for back in (a.numpy(), np.asarray(a), a.copyto(tecomp.cpu()).numpy(), pickle.loads(pickle.dumps(a)).numpy()):
        assert (back == X).all()
    assert (nd.empty((3, 4), "int8", ctx=gpu).copyfrom(a).numpy() == X).all()
    assert "cuda(0)" in repr(a) and str(a) == str(X) and nd.empty((0, 2), device=gpu).numpy().shape == (0, 2)


@pytest.mark.parametrize(
    "use",
    [nd.NDArray.matrix, nd.NDArray.flat, lambda a: a.shaped(12), doubler("llvm"), tecomp.constant, tecomp.ops.exp],
)
def test_the_cpu_never_touches_a_gpus_array(gpu, use):
    with pytest.raises(tecomp.ArgumentError, match="on a GPU"):
        use(nd.array(X, gpu))


def test_results_are_where_the_arguments_are(gpu):
    double = doubler()
    assert type(double(X)) is np.ndarray and double(nd.array(X, gpu)).device == gpu
    out = np.zeros((4, 3), ">f4").T
    assert double(nd.array(X, gpu), out) is None and (out == 2 * X).all()


def test_an_input_that_the_output_overlaps_is_read_first(gpu):
    a, _ = mirrored(np.arange(9, dtype="float32").reshape(3, 3))
    turned = type(a)(a._remote._replace(outline=a._array.T))
    doubler()(turned, a)
    assert (a.numpy() == 2 * np.arange(9).reshape(3, 3).T).all()


def test_a_call_on_our_arrays_waits_for_nothing_and_reuses_memory(driver, gpu):
    double, a = doubler(), nd.array(X, gpu)
    double(a)
    before = driver.calls.copy()
    for _ in range(5):
        double(a)
    assert set(driver.calls - before) == {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel"}


def test_another_librarys_arrays_are_used_in_place_and_in_order(driver, gpu):
    source, out = Foreign(mirrored(X.T)[0]), Foreign(nd.empty((4, 3), device=gpu))
    before = driver.calls.copy()
    doubler()(source, out)
    assert source.streams == out.streams == [1] and not driver.queue
    assert not [name for name in driver.calls - before if "Memcpy" in name]
    assert (out.array.numpy() == 2 * X.T).all()


def test_a_consumers_stream_waits_and_keeps_the_memory(driver, gpu):
    a = doubler()(nd.array(np.ones((7, 13), "float32"), gpu))
    address, capsule = a._array.ctypes.data, a.__dlpack__(stream=77, max_version=(1, 0))
    assert driver.waits.pop() == 77 and a.__dlpack_device__() == (2, 0)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    assert list((ctypes.c_int64 * 2).from_address(pointer(capsule, b"dltensor_versioned") + 32)) == [address, 2]
    del a
    others = [nd.empty((7, 13), device=gpu) for _ in range(3)]
    assert address not in [each._array.ctypes.data for each in others]
    waits = driver.calls["cuCtxSynchronize"]
    del capsule
    assert nd.empty((7, 13), device=gpu)._array.ctypes.data == address and driver.calls["cuCtxSynchronize"] > waits


def test_pytorch_and_tecomp_share_arrays(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or not os.environ.get("TECOMP_REAL_GPU"):
        pytest.skip("it needs PyTorch on a real GPU")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.rand(2000, 3000, device="cuda").exp().T
        assert torch.equal(torch.from_dlpack(doubler()(x)), 2 * x)


def test_a_constant_is_copied_once_and_a_hidden_input_at_each_call(driver, gpu):
    x, hidden = te.placeholder((3, 4)), X.copy()
    kernel, a = tecomp.build([x, x * tecomp.constant(X) + hidden], target="cuda"), nd.array(X, gpu)
    kernel(a)
    hidden += 1
    before = driver.calls["cuMemcpyHtoD_v2"]
    assert (kernel(a).numpy() == X * X + X + 1).all() and driver.calls["cuMemcpyHtoD_v2"] == before + 1


def test_when_memory_runs_out_the_pool_is_emptied_first(driver, gpu, monkeypatch):
    gc.collect()
    with gpu_number(0).current() as current:
        current.trim()
    monkeypatch.setattr(driver, "capacity", sum(len(memory) for memory, _ in driver.blocks.values()) + 100_000)
    nd.empty(60_000, "uint8", gpu)
    kept = nd.empty(70_000, "uint8", gpu)
    with pytest.raises(MemoryError, match="GPU 0 has no 50,000 bytes left"):
        nd.empty(50_000, "uint8", gpu)
    chain = tecomp.jit(lambda x: ((x @ x.T) @ (x @ x.T)).sum())
    with pytest.raises(MemoryError, match="GPU 0 has no"):
        chain(nd.array(np.ones((200, 9), "float32"), gpu))
    assert chain(nd.array(np.ones((20, 9), "float32"), gpu)) == 20**3 * 81 and kept.shape == (70_000,)


@pytest.mark.parametrize(
    "name", ["cuCtxPushCurrent_v2", "cuMemcpyHtoD_v2", "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel",
             "cuMemsetD8_v2", "cuMemcpyDtoH_v2"],
)  # fmt: skip
def test_each_failure_of_the_driver_is_raised_and_leaves_the_kernel_usable(driver, name):
    x, at = te.placeholder((3,), "int64"), te.placeholder((2,), "int64")
    offset = int.from_bytes(name.encode()[-7:])  # so that each case has a module of its own
    kernel = tecomp.build([x, at, te.compute((2,), lambda i: x[at[i]] + offset)], target="cuda")
    driver.failing[name] = 999
    with pytest.raises(tecomp.LibraryError, match=f"failed in {name.removesuffix('_v2')}: the stand-in says no"):
        kernel(np.arange(3), np.array([2, 0]))
    assert (kernel(np.arange(3), np.array([2, 0])) - offset).tolist() == [2, 0]


def test_a_call_runs_on_the_gpu_of_its_arrays(driver):
    assert doubler()(nd.array(X, tecomp.cuda(1))).device == tecomp.gpu(1) and not tecomp.cuda(2).exist
    with pytest.raises(tecomp.ArgumentError, match="on one GPU"):
        doubler()(nd.array(X, tecomp.cuda(1)), nd.array(X, tecomp.cuda(0)))
    with pytest.raises(tecomp.LibraryError, match="sm_100 or later, and GPU 0 is sm_90"):
        doubler("cuda -arch=sm_100")(X)


def test_a_forked_child_gets_a_clear_error(gpu):
    double = doubler()
    double(X)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            double(X)
        except tecomp.LibraryError as error:
            os._exit(0 if "after a fork" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_with_no_driver_a_kernel_builds_and_its_call_is_refused():
    script = """
import ctypes, numpy as np, tecomp
tecomp.system.cuda_library = lambda: ctypes.CDLL("no-such-driver.so")
x = tecomp.te.placeholder((4,))
kernel = tecomp.build([x, x + 1], target="cuda")
print(".entry" in kernel.get_source("ptx"), tecomp.cuda().exist)
try:
    kernel(np.ones(4, "float32"))
except tecomp.LibraryError as error:
    print(error)
"""
    assert run(sys.executable, "-c", script, env=environment()).startswith("True False\na GPU needs NVIDIA's driver")


def test_a_kernel_exports_as_an_archive_alone(gpu, tmp_path):
    doubler().export_library(tmp_path / "double.tar")
    assert tecomp.load_module(tmp_path / "double.tar")(nd.array(X, gpu)).device == gpu
    with pytest.raises(tecomp.LibraryError, match="cannot be a shared library"):
        doubler().export_library(tmp_path / "double.so")
