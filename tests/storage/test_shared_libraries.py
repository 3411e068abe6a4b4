"""Exported `.so` files, called from C programs and through ctypes."""

import ctypes
import os
import platform
import re
import shutil

import numpy as np
import pytest

import tecomp
from tecomp import target, te
from tecomp.arith.evaluate import evaluate
from tecomp.ir import make
from tecomp.ir.expr import Var
from tecomp.storage.export import c_source, procedures
from tests.storage import samples
from tests.support.guard import LAYOUTS, guarded, guarded_empty, is_blank
from tests.support.pages import ROOT
from tests.support.processes import run

OK, SHAPE_ERROR, ARGUMENT_ERROR, BOUNDS_ERROR, LIBRARY_ERROR, OUT_OF_MEMORY = range(6)
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
AARCH64 = "llvm -mtriple=aarch64-linux-gnu"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


pytestmark = needs("cc")


def entry(path, name):
    """The C function, taking arrays and ctypes values."""
    function = getattr(ctypes.CDLL(path), f"{name}_run")

    def parts(arg):
        if not isinstance(arg, np.ndarray):
            return [arg]
        lists = [arg.shape, [stride // arg.itemsize for stride in arg.strides]] if arg.ndim else []
        return [ctypes.c_void_p(arg.ctypes.data), *[(ctypes.c_int64 * arg.ndim)(*each) for each in lists]]

    return lambda *args: function(*[part for arg in args for part in parts(arg)])


@pytest.fixture
def exported(tmp_path):
    def exported(args):
        tecomp.build(args).export_library(tmp_path / "libf.so")
        return entry(tmp_path / "libf.so", "f")

    return exported


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("matmul") / "libmatmul.so"
    samples.matmul().export_library(path)
    return path


@pytest.fixture
def matmul(library):
    return entry(library, "matmul")


def compile_program(folder, source, *libraries, compiler=("cc", "-std=gnu11")):
    (folder / "main.c").write_text(source)
    links = [f"-l{name}" for name in libraries]
    run(*compiler, *STRICT, "main.c", "-o", "main", "-L.", *links, "-lm", "-Wl,-rpath,$ORIGIN", cwd=folder)
    return folder / "main"


SMALL_PRODUCT = r"""
#include <stdio.h>
#include "libmatmul.h"

int main(void) {
    float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, 0, 1, 1, 1}, c[] = {0, 0, 0, 0};
    int64_t a_shape[] = {2, 3}, b_shape[] = {3, 2}, c_shape[] = {2, 2};
    int bad = matmul_run(a, a_shape, NULL, b, a_shape, NULL, c, c_shape, NULL);
    printf("%d %g\n", bad, c[0]);
    int good = matmul_run(a, a_shape, NULL, b, b_shape, NULL, c, c_shape, NULL);
    printf("%d %g %g %g %g\n", good, c[0], c[1], c[2], c[3]);
    return matmul_format_version() != matmul_FORMAT_VERSION;
}
"""


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), pytest.param(("c++", "-xc++"), marks=needs("c++"))])
def test_a_program_gets_the_right_result_and_the_right_error(compiler, library):
    program = compile_program(library.parent, SMALL_PRODUCT, "matmul", compiler=compiler)
    assert run(program, env={}) == f"{SHAPE_ERROR} 0\n{OK} 4 5 10 11\n"


def test_the_manuals_c_code_matches_the_header_and_runs(library):
    declarations, program = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.DOTALL)
    header = library.with_suffix(".h").read_text()
    assert all(line in header for line in declarations.splitlines())
    run(compile_program(library.parent, program, "matmul"))


@needs("strip")
def test_a_stripped_library_serves_c_but_not_load_module(library, tmp_path):
    run("strip", "-o", tmp_path / "f.so", library)
    a, c = samples.random(3, 3), np.empty((3, 3), "float32")
    assert entry(tmp_path / "f.so", "matmul")(a, a, c) == OK
    samples.close(c, a @ a)
    with pytest.raises(tecomp.LibraryError, match="stripped"):
        tecomp.load_module(tmp_path / "f.so")


@needs("readelf")
def test_it_needs_only_the_c_library_and_exports_only_its_interface(library):
    needed = [line.split("[")[1] for line in run("readelf", "-d", library).splitlines() if "NEEDED" in line]
    assert all(name.startswith(("libc.", "libm.", "libpthread.", "ld-")) for name in needed)
    rows = [line.split() for line in run("readelf", "--dyn-syms", "-W", library).splitlines()]
    defined = {row[7] for row in rows if row[4:5] == ["GLOBAL"] and row[6] != "UND"}
    assert defined == {"matmul_run", "matmul_set_num_threads", "matmul_format_version"}


THREADS_AND_FORK = r"""
#include <dirent.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "libmatmul.h"

enum { N = 400 };
static float a[N * N], c[N * N];

static void report(void) {
    int64_t shape[] = {N, N};
    int code = matmul_run(a, shape, NULL, a, shape, NULL, c, shape, NULL), threads = 0, right = 0;
    for (int i = 0; i < N * N; i++) right += c[i] == N, c[i] = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
    printf("%d %d %d\n", code, right == N * N, threads);
    fflush(stdout);
}

int main(void) {
    for (int i = 0; i < N * N; i++) a[i] = 1;
    report();
    if (!fork()) return report(), 0;
    wait(NULL);
    if (matmul_set_num_threads(0) != TECOMP_ARGUMENT_ERROR || matmul_set_num_threads(4)) return 1;
    report();
}
"""


@pytest.mark.parametrize("variable", ["TECOMP_NUM_THREADS", "OMP_NUM_THREADS"])
def test_it_is_threaded_and_survives_fork(variable, library):
    program = compile_program(library.parent, THREADS_AND_FORK, "matmul")
    assert run(program, env={variable: "3"}).splitlines() == ["0 1 3", "0 1 3", "0 1 4"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_size_class_and_layout_is_right_and_stays_inside_its_arrays(layout, matmul):
    for m, k, n in [(0, 3, 2), (2, 0, 2), (1, 1, 1), (3, 4, 5), (1, 300, 67), (67, 300, 1), (4, 999, 3), (97, 270, 71)]:
        for end in ("start", "end"):
            a, b = guarded(samples.random(m, k), end, layout), guarded(samples.random(k, n), end, layout)
            c = guarded_empty((m, n), "float32", end, layout)
            assert matmul(a, b, c) == OK
            np.testing.assert_allclose(c, a @ b, atol=1e-3)


def test_a_call_gets_the_size_class_that_the_scheduler_would_choose():
    n = Var("n")

    def planner(decide):
        if decide(make.lt(n, 100), False):
            return "tiny" if decide(make.lt(n, 10), False) else "small"
        return "huge" if decide(make.lt(1000, n), True) else "large"

    def chosen(limit):
        classes = [(plan, make.all_of(fits)) for plan, fits in procedures._size_classes(planner, limit)]
        return [[plan for plan, fits in classes if evaluate(fits, {n: size})][-1] for size in (5, 50, 500, 5000)]

    assert chosen(8) == ["tiny", "small", "large", "huge"]
    assert chosen(3) == ["small", "small", "large", "huge"]
    assert chosen(1) == ["huge"] * 4


def test_a_broadcast_input_and_an_input_that_is_the_output(matmul):
    a = samples.random(40, 40)
    rows = np.broadcast_to(a[0], a.shape)
    expected = a.T @ rows
    assert matmul(a.T, rows, a) == OK
    samples.close(a, expected)


def test_bad_arrays_are_refused_and_nothing_is_written(matmul):
    a, c = samples.random(4, 4), guarded_empty((4, 4), "float32")
    strided = np.lib.stride_tricks.as_strided

    def raw(address, shape, strides=None):
        return [ctypes.c_void_p(address), *[each and (ctypes.c_int64 * 2)(*each) for each in (shape, strides)]]

    for code, args in [
        (SHAPE_ERROR, [a, a[:3], c]),
        (SHAPE_ERROR, [a, a, c[:3]]),
        (SHAPE_ERROR, [*raw(a.ctypes.data, (4, -4)), *raw(a.ctypes.data, (-4, 4)), c]),
        (SHAPE_ERROR, [*raw(a.ctypes.data, (4, 2**62)), *raw(a.ctypes.data, (2**62, 4)), c]),
        (ARGUMENT_ERROR, [*raw(None, (4, 4)), a, c]),
        (ARGUMENT_ERROR, [*raw(a.ctypes.data, None), a, c]),
        (ARGUMENT_ERROR, [*raw(a.ctypes.data + 1, (4, 4)), a, c]),
        (ARGUMENT_ERROR, [*raw(a.ctypes.data, (4, 4), (2**62, 1)), a, c]),
        (ARGUMENT_ERROR, [*raw(a.ctypes.data, (4, 4), (-(2**58), 1)), a, c]),
        (ARGUMENT_ERROR, [a, a, strided(c, strides=(0, 4))]),
        (ARGUMENT_ERROR, [a, a, strided(c, strides=(12, 4))]),
    ]:
        assert matmul(*args) == code
        assert is_blank(c)


def test_outputs_that_overlap_are_refused(exported):
    A = te.placeholder((te.var("n"),))
    f, memory = exported([A, A + 1, A + 2]), np.zeros(12, "float32")
    assert f(memory[:4], memory[4:8], memory[7:11]) == ARGUMENT_ERROR
    assert f(memory[:4], memory[4:8], memory[8:]) == OK
    assert memory.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_sizes_are_solved_and_accesses_are_checked(exported):
    m, n, p, q = map(te.var, "mnpq")
    A = te.placeholder((m, n))
    f = exported([A, te.compute((p, q), lambda i, j: A[(i * q + j) // n, (i * q + j) % n])])
    a, small, large = samples.random(3, 4), np.empty((2, 5), "float32"), guarded_empty((5, 4), "float32")
    assert (f(a, small), f(a, large)) == (OK, BOUNDS_ERROR)
    assert small.ravel().tolist() == a.ravel()[:10].tolist()
    assert is_blank(large)


def test_a_call_that_only_a_search_can_accept_is_accepted(exported):
    A = te.placeholder((te.var("n"),))
    f = exported([A, te.compute((te.var("p"),), lambda i: A[i * i % 8])])
    a, b = samples.random(5), np.empty(20, "float32")
    assert (f(a[:4], b), f(a, b)) == (BOUNDS_ERROR, OK)
    assert b.tolist() == a[np.arange(20) ** 2 % 8].tolist()


def test_a_bad_index_from_data_is_a_bounds_error(exported):
    A, ids = te.placeholder((te.var("n"),)), te.placeholder((te.var("p"),), "int32")
    f = exported([A, ids, te.compute(ids.shape, lambda i: A[ids[i]])])
    a, b = samples.random(5), np.empty(2, "float32")
    assert [f(a, np.array([0, index], "int32"), b) for index in (-1, 5, 4)] == [BOUNDS_ERROR, BOUNDS_ERROR, OK]
    assert b.tolist() == [a[0], a[4]]


def test_scalars_of_each_kind_rank_zero_and_a_variable_that_no_array_gives(exported):
    scale, small, count, extra = te.var("scale", "float32"), te.var("small", "int8"), te.size_var("count"), te.var("z")
    A = te.placeholder((), "float64")
    f = exported([scale, A, small, te.compute((), lambda: A() * scale + small * count + extra), count])
    a, b = np.array(3.0), np.empty(())

    def call(count):
        return f(ctypes.c_float(0.5), a, ctypes.c_int8(-2), b, ctypes.c_int64(count), ctypes.c_int64(2**40))

    assert (call(-1), call(10), b) == (SHAPE_ERROR, OK, 1.5 - 20 + 2**40)


def test_hidden_arrays_complex_numbers_and_half_floats(exported):
    weights = np.arange(6, dtype="float16").reshape(2, 3).T
    Z = te.placeholder((3, 2), "complex64")
    f = exported([Z, Z * weights + np.array(2, "float32")])
    z, result = (samples.random(3, 2) * 1j).astype("complex64"), np.empty((3, 2), "complex64")
    assert f(z, result) == OK
    samples.close(result, z * weights + 2)


@pytest.mark.parametrize("name", ["main", "exp", "int", "3 é*/", "", "tecomp_parallel"])
def test_any_names_give_a_header_that_compiles(name, tmp_path):
    A, B = te.placeholder((te.var(name),), name=name), te.placeholder((te.var("/*??/"),), name=name)
    tecomp.build([A, B, te.exp(A)], name=name, auto=False).export_library(tmp_path / "libf.so")
    run(compile_program(tmp_path, '#include "libf.h"\nint main(void) { return TECOMP_OK; }\n', "f"))


def test_load_module_gives_the_same_kernel_and_sees_a_file_that_was_replaced(library, tmp_path):
    path = shutil.copy(library, tmp_path / "f.so")
    samples.check_matmul(tecomp.load_module(path))
    A = te.placeholder((2,))
    tecomp.build([A, A + 1]).export_library(path)
    assert tecomp.load_module(path)(np.zeros(2, "float32")).tolist() == [1, 1]
    assert sorted(os.listdir(tmp_path)) == ["f.h", "f.so"]


def test_a_damaged_or_foreign_library_is_refused(library, tmp_path):
    data = library.read_bytes()
    places = [*range(0, len(data), 997), *range(len(data) - 60, len(data))]
    altered = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    with open(np.random.mtrand.__file__, "rb") as foreign:
        for damaged in [*altered, data[:4], data[:5000], data[:-1], foreign.read()]:
            (tmp_path / "f.so").write_bytes(damaged)
            with pytest.raises(tecomp.LibraryError):
                tecomp.load_module(tmp_path / "f.so")


@pytest.mark.parametrize(("linker", "message"), [("", "no linker"), (shutil.which("false"), "linker .* failed")])
def test_without_a_working_linker_the_error_points_to_tar(linker, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", linker)
    A = te.placeholder((2,))
    with pytest.raises(tecomp.LibraryError, match=rf'{message}.*"\.tar"'):
        tecomp.build([A, A + 1]).export_library(tmp_path / "f.so")
    assert not list(tmp_path.iterdir())


def test_every_extension_that_a_target_may_use_is_looked_for():
    only_of_hosts = {"fma4", "xop", "tbm", "egpr", "ndd", "avx10.2"}  # no named CPU has these, but "llvm" may
    looked_for = {name for bits in c_source._CPUID.values() for name in bits}
    assert looked_for >= (target._X86_FEATURES | only_of_hosts) - {"sse", "sse2"}


@needs("qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86 CPUs")
def test_an_older_cpu_gets_an_error_and_not_an_illegal_instruction(tmp_path):
    samples.matmul(target="llvm -mcpu=haswell", auto=False).export_library(tmp_path / "libmatmul.so")
    program = compile_program(tmp_path, SMALL_PRODUCT, "matmul")
    assert run("qemu-x86_64", "-cpu", "Nehalem", program) == f"{LIBRARY_ERROR} 0\n{LIBRARY_ERROR} 0 0 0 0\n"


ON_ARM = r"""
#include <stdio.h>
#include "libmatmul.h"
#include "libslice.h"
#include "libsoftmax.h"

static float a[67][131], b[131][45], product[67][45], soft[67][131], part[33][43];

int main(void) {
    int64_t a_shape[] = {67, 131}, b_shape[] = {131, 45}, product_shape[] = {67, 45}, part_shape[] = {33, 43};
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    if (!fread(a, sizeof a, 1, in) || !fread(b, sizeof b, 1, in)) return 1;
    printf("%d ", matmul_run(*a, a_shape, NULL, *b, b_shape, NULL, *product, product_shape, NULL));
    printf("%d ", softmax_run(*a, a_shape, NULL, *soft, a_shape, NULL));
    printf("%d ", slice_run(*a, a_shape, NULL, *part, part_shape, NULL, 1, 2, 2, 3));
    printf("%d", slice_run(*a, a_shape, NULL, *part, part_shape, NULL, 1, 0, 2, 3));
    fwrite(product, sizeof product, 1, out), fwrite(soft, sizeof soft, 1, out), fwrite(part, sizeof part, 1, out);
    return fclose(out);
}
"""


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles from x86-64")
def test_cross_compiled_neon_code_runs_under_qemu(tmp_path):
    kernels = [sample(target=AARCH64) for sample in (samples.matmul, samples.softmax, samples.strided_slice)]
    assert "fmla\tv" in kernels[0].get_source("asm")
    for kernel in kernels:
        kernel.export_library(tmp_path / f"lib{kernel.entry_name}.so")
    program = compile_program(tmp_path, ON_ARM, "matmul", "softmax", "slice", compiler=["aarch64-linux-gnu-gcc"])
    a, b = samples.random(67, 131), samples.random(131, 45)
    (tmp_path / "in").write_bytes(a.tobytes() + b.tobytes())

    codes = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program, cwd=tmp_path)
    assert codes == f"{OK} {OK} {OK} {SHAPE_ERROR}"
    product, soft, part = np.split(np.fromfile(tmp_path / "out", "float32"), [67 * 45, 67 * (45 + 131)])
    samples.close(product, (a @ b).ravel())
    np.testing.assert_allclose(soft, (np.exp(a) / np.exp(a).sum(axis=1, keepdims=True)).ravel(), rtol=1e-5)
    np.testing.assert_array_equal(part, a[1::2, 2::3].ravel())
    with pytest.raises(tecomp.LibraryError, match="another CPU"):
        tecomp.load_module(tmp_path / "libmatmul.so")


def test_a_variant_for_one_size_of_window_serves_no_other(exported):
    m, n, p, q = map(te.var, "mnpq")
    A, W, r, s = te.placeholder((m, n)), te.placeholder((p, q)), te.reduce_axis((0, p)), te.reduce_axis((0, q))
    B = te.compute((m - p + 1, n - q + 1), lambda i, j: te.sum(A[i + r, j + s] * W[r, s], [r, s]))
    correlate = exported([A, W, B])
    a = np.arange(23 * 71, dtype="float32").reshape(23, 71) % 11
    for shape in np.ndindex(9, 9):
        w = a[: shape[0], : shape[1]].copy()
        expected = (np.lib.stride_tricks.sliding_window_view(a, shape) * w).sum((2, 3))
        b = guarded_empty(expected.shape, "float32")
        assert correlate(guarded(a), guarded(w), b) == OK
        assert np.array_equal(b, expected), shape
