"""The pool by itself, driven by a task written in LLVM IR."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from tecomp.errors import ArgumentError
from tecomp.runtime import pool
from tecomp.runtime.llvm import Library, compile_object
from tecomp.target import host_target

# Each item is a pair (visits, thread). A negative count of visits makes the task fail with it.
VISIT = """
declare i64 @tecomp_parallel(ptr, ptr, i64, i64)
declare i64 @pthread_self()
declare i32 @usleep(i32)

define internal i64 @task(ptr %items, i64 %begin, i64 %end) {
start:
  %me = call i64 @pthread_self()
  br label %loop
loop:
  %i = phi i64 [%begin, %start], [%next, %mark]
  %item = getelementptr [2 x i64], ptr %items, i64 %i
  %old = atomicrmw add ptr %item, i64 1 monotonic
  %bad = icmp slt i64 %old, 0
  br i1 %bad, label %fail, label %mark
mark:
  %thread = getelementptr i64, ptr %item, i64 1
  store i64 %me, ptr %thread
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
fail:
  ret i64 %old
done:
  ret i64 0
}

define internal i64 @slow_task(ptr %items, i64 %begin, i64 %end) {
  call i32 @usleep(i32 2000)
  %status = call i64 @task(ptr %items, i64 %begin, i64 %end)
  ret i64 %status
}

define i64 @visit(ptr %items, i64 %count, i64 %nanoseconds, i1 %slow) {
  %task = select i1 %slow, ptr @slow_task, ptr @task
  %status = call i64 @tecomp_parallel(ptr %task, ptr %items, i64 %count, i64 %nanoseconds)
  ret i64 %status
}
"""
LONG = 10**7


@pytest.fixture(scope="module")
def visit():
    code = compile_object(VISIT, host_target())
    library = Library(code, ["visit"], pool.imports_for(code))
    integer = ctypes.c_int64
    function = ctypes.CFUNCTYPE(integer, ctypes.c_void_p, integer, integer, ctypes.c_bool)(library["visit"])
    yield lambda items, nanoseconds=LONG, slow=False: function(items.ctypes.data, len(items), nanoseconds, slow)


@pytest.fixture(autouse=True)
def four_threads():
    before = pool.get_num_threads()
    pool.set_num_threads(4)
    yield
    pool.set_num_threads(before)


def fresh(count):
    return np.zeros((count, 2), np.int64)


def threads_used(visit, nanoseconds=LONG):
    items = fresh(64)
    visit(items, nanoseconds, slow=True)
    return len(set(items[:, 1]))


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 256])
def test_every_item_is_visited_once(visit, threads):
    pool.set_num_threads(threads)
    for count in (0, 1, 2, 3, 31, 64, 257, 4099):
        for nanoseconds in (-1, 0, 5000, 10**5, 2**63 - 1):
            items = fresh(count)
            assert visit(items, nanoseconds) == 0
            assert (items[:, 0] == 1).all()


def test_long_work_is_shared_and_brief_work_is_not(visit):
    assert 1 < max(threads_used(visit) for _ in range(5)) <= 4
    assert threads_used(visit, nanoseconds=100) == 1
    pool.set_num_threads(1)
    assert threads_used(visit) == 1


def test_a_failure_is_returned_and_forgotten(visit):
    items = fresh(1000)
    items[777, 0] = -5
    assert visit(items) == -5
    assert visit(fresh(1000)) == 0


def test_many_callers_while_the_pool_is_resized(visit):
    counts = [fresh(101) for _ in range(4)]
    callers = [threading.Thread(target=lambda items=items: [visit(items) for _ in range(500)]) for items in counts]
    for caller in callers:
        caller.start()
    for threads in (2, 5, 1, 3) * 5:
        pool.set_num_threads(threads)
    for caller in callers:
        caller.join()
    assert all((items[:, 0] == 500).all() for items in counts)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_parent_and_child_of_a_fork_both_have_threads(visit):
    visit(fresh(64))
    child = os.fork()
    if not child:
        os._exit(0 if max(threads_used(visit) for _ in range(5)) > 1 else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert max(threads_used(visit) for _ in range(5)) > 1


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs Linux's view of threads")
def test_idle_workers_sleep(visit):
    before = set(os.listdir("/proc/self/task"))
    visit(fresh(64))
    workers = set(os.listdir("/proc/self/task")) - before
    assert len(workers) == 3

    def asleep(worker):
        with open(f"/proc/self/task/{worker}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "S"

    for _ in range(500):
        if all(map(asleep, workers)):
            break
        time.sleep(0.01)
    assert all(map(asleep, workers))


@pytest.mark.parametrize("bad", [0, -1, 1.5, "2", None, True])
def test_a_bad_number_of_threads_is_refused(bad):
    with pytest.raises(ArgumentError, match="integer of 1 or more"):
        pool.set_num_threads(bad)
    assert pool.get_num_threads() == 4


def test_the_number_of_threads_is_capped():
    pool.set_num_threads(10**30)
    assert pool.get_num_threads() == pool.MAX_THREADS


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"), [("3", "5", 3), ("", "5,2", 5), (" 7 ", "", 7), ("", "", None)]
)
def test_the_environment_is_read_in_order(monkeypatch, ours, openmp, expected):
    monkeypatch.setenv("TECOMP_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert pool._from_environment() == expected


def test_a_senseless_setting_is_reported_and_passed_over():
    environment = {**os.environ, "TECOMP_NUM_THREADS": "many", "OMP_NUM_THREADS": "5"}
    script = "from tecomp.runtime import pool; print(pool.get_num_threads())"
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == "5\n"
    assert "TECOMP_NUM_THREADS=many is ignored" in result.stderr
