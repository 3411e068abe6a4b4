"""Our PTX and our view of the driver, against NVIDIA's own assembler and header."""

import ctypes
import importlib.metadata
import re
import subprocess

import pytest

import tecomp
from benchmarks import formulas
from tecomp import te
from tecomp.ir import dtypes
from tecomp.runtime.cuda import driver
from tests.gpu import stand_in
from tests.gpu.test_formulas import RACE
from tests.gpu.test_schedules import row_sums, shared_matmul

_C_TYPES = {
    "int": ctypes.c_int, "unsigned int": ctypes.c_uint, "size_t": ctypes.c_size_t, "unsigned char": ctypes.c_ubyte,
    "unsigned long long": ctypes.c_ulonglong, "void *": ctypes.c_void_p, "char *": ctypes.c_char_p,
}  # fmt: skip


def from_wheel(package, ending):
    try:
        return next(file.locate() for file in importlib.metadata.files(package) if str(file).endswith(ending))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed")


def assemble(kernel, gpu, folder):
    """What ptxas reports."""
    (folder / "kernel.ptx").write_text(kernel.get_source("ptx"))
    command = [from_wheel("nvidia-cuda-nvcc-cu12", "bin/ptxas"), "-v", f"-arch={gpu}", "kernel.ptx"]
    done = subprocess.run(command, cwd=folder, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(("kind", "dtype"), RACE)
@pytest.mark.parametrize("gpu", ["sm_75", "sm_90"])
def test_the_races_formulas_assemble_with_no_spills(kind, dtype, gpu, tmp_path):
    report = assemble(tecomp.build(getattr(formulas, kind)(te, dtype), target=f"cuda -arch={gpu}"), gpu, tmp_path)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report


@pytest.mark.parametrize("schedule", [row_sums, shared_matmul])
def test_the_oldest_ptx_assembles_for_a_new_gpu(schedule, tmp_path):
    assert "sm_120" in assemble(tecomp.build(*schedule(), target="cuda"), "sm_120", tmp_path)


@pytest.mark.parametrize("gpu", ["sm_80", "sm_86", "sm_87", "sm_89", "sm_100", "sm_120"])
def test_each_named_gpu_has_a_version_of_ptx_that_knows_it(gpu, tmp_path):
    assert gpu in assemble(tecomp.build(*row_sums(), target=f"cuda -arch={gpu}"), gpu, tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_no_math_function_needs_a_library(dtype, tmp_path):
    """LLVM would end the process at one that it cannot select."""
    x = te.placeholder((te.var("n"),), dtype)
    names = "sin tan exp log tanh sqrt".split()
    names += [] if dtypes.is_complex(dtype) else "asin atan erf erfc erfinv cbrt asinh digamma round floor".split()
    formula = lambda i: sum(getattr(te, name)(x[i]) for name in names) + x[i] ** x[0]  # noqa: E731
    outputs = [te.compute(x.shape, formula), *([] if dtypes.is_complex(dtype) else [x % x[::-1], x.astype("bfloat16")])]
    kernel = tecomp.build([x, *outputs], target="cuda")
    assert ".extern" not in kernel.get_source("ptx")
    assemble(kernel, "sm_75", tmp_path)


@pytest.fixture(scope="module")
def header():
    text = from_wheel("nvidia-cuda-runtime-cu12", "include/cuda.h").read_text(errors="replace")
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def c_type(text, header):
    text = " ".join(text.replace("const", "").replace("*", " * ").split())
    if text in _C_TYPES:
        return _C_TYPES[text]
    if text.endswith("*"):
        return ctypes.c_void_p if text.startswith("struct") else ctypes.POINTER(c_type(text[:-1], header))
    if re.search(rf"typedef enum \w+ ?\{{[^}}]*\}} {text};", header):
        return ctypes.c_int
    return c_type(re.search(rf"typedef ([\w *]+?) ?\b{text};", header)[1], header)


@pytest.mark.parametrize("symbol", driver.SIGNATURES)
def test_a_function_has_the_symbol_and_the_parameters_that_cuda_h_gives_it(header, symbol):
    name = symbol.removesuffix("_v2")
    renamed = re.search(rf"#define {name} +(?:__CUDA_API_PT\w+\()?(\w+)", header)
    assert symbol == (renamed[1] if renamed else name)
    listed = re.search(rf"CUresult CUDAAPI {name}\(([^)]*)\);", header)[1].split(",")
    types = [re.sub(r"\w+\s*$", "", parameter) for parameter in listed if parameter != "void"]
    assert tuple(c_type(each, header) for each in types) == driver.SIGNATURES[symbol]


def test_the_constants_are_those_of_cuda_h(header):
    ours = {name: value for name, value in (vars(driver) | vars(stand_in)).items() if re.match("CU(DA)?_", name)}
    assert len(ours) == 6
    assert ours == {name: int(re.search(rf"\b{name} *= *(\w+)", header)[1], 0) for name in ours}
