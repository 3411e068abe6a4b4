"""Schedules by hand, in the manner of TVM's tutorials for a GPU."""

import pickle
import re

import numpy as np
import pytest

import tecomp as tvm
from tecomp import te
from tests.gpu.trial import GpuTrial

m, k, n = te.size_var("m"), te.size_var("k"), te.size_var("n")


def vector_add():
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    blocks, threads = s[C].split(C.op.axis[0], factor=64)
    s[C].bind(blocks, te.thread_axis("blockIdx.x"))
    s[C].bind(threads, te.thread_axis("threadIdx.x"))
    return s, [A, B, C]


def row_sums(width=16, along="x", rows="y"):
    A, r = te.placeholder((m, n), name="A"), te.reduce_axis((0, n), "r")
    B = te.compute((m,), lambda i: te.sum(A[i, r], axis=r), name="B")
    s = te.create_schedule(B.op)
    parts = s.rfactor(B, s[B].split(r, factor=width)[1])
    blocks, threads = s[B].split(s[B].op.axis[0], factor=8)
    s[B].bind(blocks, te.thread_axis("blockIdx.x"))
    s[B].bind(threads, te.thread_axis(f"threadIdx.{rows}"))
    s[B].bind(s[B].op.reduce_axis[0], thread := te.thread_axis(f"threadIdx.{along}"))
    s[parts].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(thread.var.equal(0))
    return s, [A, B]


def shared_matmul(side=4, tile=4):
    A, B, r = te.placeholder((k, m), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), "r")
    C = te.compute((m, n), lambda i, j: te.sum(A[r, i] * B[r, j], axis=r), name="C")
    s = te.create_schedule(C.op)
    shared = [s.cache_read(x, "shared", [C]) for x in (A, B)]
    local = [s.cache_read(x, "local", [C]) for x in shared]
    totals = s.cache_write(C, "local")
    x, y = te.thread_axis((0, side), "threadIdx.x"), te.thread_axis((0, side), "threadIdx.y")
    cuts = []
    for axis, name, threads in zip(s[C].op.axis, "yx", (y, x), strict=True):
        block, rest = s[C].split(axis, factor=side * tile)
        virtual, rest = s[C].split(rest, nparts=2)
        thread, rest = s[C].split(rest, nparts=side)
        s[C].bind(block, te.thread_axis(f"blockIdx.{name}"))
        s[C].bind(virtual, te.thread_axis((0, 2), "vthread", name=f"v{name}"))
        s[C].bind(thread, threads)
        cuts.append((block, virtual, thread, rest))
    s[C].reorder(*[leaf for pair in zip(*cuts, strict=True) for leaf in pair])
    s[totals].compute_at(s[C], cuts[1][2])
    outer, inner = s[totals].split(s[totals].op.reduce_axis[0], factor=8)
    s[totals].reorder(outer, inner, *s[totals].op.axis)
    for cache, own in zip(shared, local, strict=True):
        s[cache].compute_at(s[totals], outer)
        s[own].compute_at(s[totals], inner)
        s[cache].bind(s[cache].split(s[cache].op.axis[0], nparts=side)[0], y)
        thread, vector = s[cache].split(s[cache].split(s[cache].op.axis[1], factor=side * 4)[1], nparts=side)
        s[cache].bind(thread, x)
        s[cache].vectorize(vector)
        s[cache].double_buffer()
    return s, [A, B, C]


def test_a_vector_add_runs_as_in_tvm(gpu):
    add = tvm.build(*vector_add(), target="cuda", name="add")
    device = tvm.device("cuda", 0)
    a, b, c = [tvm.nd.array(np.random.rand(1000).astype("float32"), device) for _ in range(3)]
    add(a, b, c)
    assert (c.numpy() == a.numpy() + b.numpy()).all()
    assert add.time_evaluator(add.entry_name, device, number=2)(a, b, c).mean > 0


@pytest.mark.parametrize(("width", "along", "rows"), [(16, "x", "y"), (96, "x", "y"), (6, "x", "z"), (16, "y", "x")])
def test_threads_combine_a_reduction_along_any_axis(gpu, width, along, rows):
    s, (_, B) = row_sums(width, along, rows)
    trial = GpuTrial([B], s)
    assert all(trial.check({m: count, n: length}) is None for count, length in [(16, 192), (13, 37), (1, 3), (3, 0)])


@pytest.mark.parametrize("sizes", [(32, 16, 32), (21, 13, 35), (1, 1, 1), (5, 0, 3)])
def test_a_matmul_through_shared_memory_is_right_at_its_edges(gpu, sizes):
    s, args = shared_matmul()
    assert GpuTrial(args[-1:], s).check(dict(zip((m, k, n), sizes, strict=True))) is None


@pytest.mark.parametrize("missing", [0, 1])
def test_the_emulator_catches_a_missing_barrier(driver, monkeypatch, missing):
    def tamper(source):
        barriers = list(re.finditer(r"  call void @llvm.nvvm.barrier.*", source))
        assert len(barriers) == 2
        return source[: barriers[missing].start()] + source[barriers[missing].end() :]

    monkeypatch.setattr(driver, "tamper", tamper)
    kernel = tvm.build(*shared_matmul(side=2, tile=6 + 2 * missing), target="cuda")
    with pytest.raises(tvm.LibraryError):
        kernel(*[np.ones((24, 48), "float32")] * 2)
    assert re.match("a race with|a read of shared memory that nothing wrote", driver.faults.pop())


def test_the_emulator_catches_an_overrun(driver, monkeypatch):
    monkeypatch.setattr(driver, "tamper", lambda source: source.replace("icmp slt i64", "icmp sle i64"))
    x = te.placeholder((n,))
    with pytest.raises(tvm.LibraryError):
        tvm.build([x, x * 41.5], target="cuda")(np.ones(10, "float32"))
    assert driver.faults.pop().startswith("an access out of bounds")


def test_an_axis_of_any_length_can_be_bound(gpu):
    A = te.placeholder((m, n))
    B = te.compute(A.shape, lambda i, j: A[i, j] + i)
    s = te.create_schedule(B.op)
    s[B].bind(B.op.axis[0], te.thread_axis("blockIdx.y"))
    s[B].bind(B.op.axis[1], te.thread_axis("threadIdx.x"))
    trial = GpuTrial([B], s)
    assert trial.check({m: 3, n: 2000}) is None and trial.check({m: 66_000, n: 1}) is None


def test_a_schedule_prints_as_directives_and_survives_a_pickle(gpu):
    s, args = shared_matmul()
    assert 'te.thread_axis("threadIdx.x"))' in str(s) and 'set_scope("shared")' in str(s)
    assert "barrier()" in str(tvm.lower(s, args))
    kernel = pickle.loads(pickle.dumps(tvm.build(s, args, target="cuda")))
    assert (kernel(np.ones((5, 3), "float32"), np.ones((5, 4), "float32")) == 5).all()
    assert ".shared" in kernel.get_source("ptx")


def test_a_cpu_refuses_a_bound_axis():
    with pytest.raises(tvm.ScheduleError, match='build with target="cuda"'):
        tvm.build(*vector_add())


def _too_many_threads(s, A, B, C):
    s[C].bind(s[C].split(C.op.axis[0], factor=2048)[1], te.thread_axis("threadIdx.x"))


def _one_axis_twice(s, A, B, C):
    for axis in s[C].split(C.op.axis[0], factor=8):
        s[C].bind(axis, te.thread_axis("threadIdx.x"))


def _too_much_shared(s, A, B, C):
    blocks, _ = s[C].split(C.op.axis[0], factor=1 << 15)
    s[C].bind(blocks, te.thread_axis("blockIdx.x"))
    s[s.cache_read(A, "shared", [C])].compute_at(s[C], blocks)


def _blocks_inside(s, A, B, C):
    cache = s.cache_read(A, "local", [C])
    s[cache].compute_at(s[C], s[C].split(C.op.axis[0], factor=8)[0])
    s[cache].bind(cache.op.axis[0], te.thread_axis("blockIdx.x"))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (_too_many_threads, "1024 in all"),
        (_one_axis_twice, "fuse them first"),
        (_too_much_shared, "shared memory, which has 49152"),
        (_blocks_inside, "inside another stage"),
        (lambda s, A, B, C: s[C].parallel(C.op.axis[0]), "bind it to a te.thread_axis"),
        (lambda s, A, B, C: s[C].bind(C.op.axis[0], "threadIdx.x"), "give a te.thread_axis"),
        (lambda s, A, B, C: te.thread_axis("warpIdx.x"), "there is no thread axis"),
    ],
)
def test_what_a_gpu_cannot_run_is_refused_at_build(schedule, message):
    args = vector_add()[1]
    s = te.create_schedule(args[-1].op)
    with pytest.raises(tvm.ScheduleError, match=message):
        schedule(s, *args)
        tvm.build(s, args, target="cuda")
