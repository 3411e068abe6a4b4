"""Ctrl-C, `fork` and exit beside a kernel that would run for days. A fault shows as a process that never ends."""

import sys

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.compiler import plan
from tests.support.processes import environment, run, run_python

ENDLESS = """
import signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(120)
n, m = te.var("n"), te.var("m")
k = te.reduce_axis((0, n))
def interrupted(kernel, *args, **named):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        while True:  # a call that has to compile may take the signal early
            kernel(*args, **named)
    except KeyboardInterrupt:
        return True
rows = tecomp.build([n, m, te.compute((m,), lambda i: te.max((k * k + i) % 7, axis=k))])
"""


def run_beside_endless(code):
    return run_python(ENDLESS + code, TECOMP_NUM_THREADS=2)


def test_ctrl_c_stops_any_loop_and_leaves_the_kernel_usable():
    code = """
total = te.compute((), lambda: te.sum(te.sin(k * 1.0), axis=k))
A = te.placeholder((n, n))
one, product = tecomp.build([n, total]), tecomp.build([A, (A @ A).sum()])
with_callback = tecomp.build([n, te.callback((), [total], np.negative)])
ones = lambda size: np.broadcast_to(np.float32(1), (size, size))
for kernel, small, large in [
    (one, [10**6], [10**11]), (rows, [10**5, 64], [10**9, 64]), (with_callback, [5], [10**11]),
    (product, [ones(300)], [ones(12000)]),
]:
    before = kernel(*small)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
    assert interrupted(kernel, *large)
    assert np.array_equal(kernel(*small), before)
"""
    run_beside_endless(code)


def test_ctrl_c_spares_other_threads_and_programs_with_their_own_handler():
    code = """
results, heard, wanted = [], [], rows(10**5, 2).tolist()
def repeat(going):
    while going():
        results.append(rows(10**7, 2).tolist())
other = threading.Thread(target=repeat, args=[lambda: not heard], daemon=True)
other.start()
assert interrupted(rows, 10**9, 64) and other.is_alive()
signal.signal(signal.SIGINT, lambda *_: heard.append(True))
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
repeat(lambda: not heard)
other.join()
assert results and all(result == wanted for result in results)
"""
    run_beside_endless(code)


def test_neither_fork_nor_exit_waits_for_another_threads_call():
    code = """
wanted = rows(10**5, 64).tolist()
threading.Thread(target=rows, args=(10**9, 640), daemon=True).start()
time.sleep(0.2)
if not (child := os.fork()):
    tecomp.set_num_threads(3)
    os._exit(rows(10**5, 64).tolist() != wanted)
assert os.waitpid(child, 0)[1] == 0
"""
    run_beside_endless(code)


def test_exit_waits_for_no_lock_and_locks_no_handler_out():
    script = """
        import atexit, threading, time
        from tecomp.runtime import llvm
        threading.Thread(target=lambda: (llvm.COMPILING.acquire(), time.sleep(1e4)), daemon=True).start()
    """
    run_python(script)
    script = """
import atexit, threading
asked = threading.Event()
worker = threading.Thread(target=lambda: (asked.wait(), print(tecomp.jit(lambda x: x + 1)(np.ones(1)))), daemon=True)
worker.start()
atexit.register(lambda: (asked.set(), worker.join()))  # before the import, so it runs after tecomp's handler
import numpy as np, tecomp
"""
    assert run(sys.executable, "-c", script, env=environment()) == "[2.]\n"


@pytest.mark.parametrize("kind", [AssertionError, KeyError])
def test_a_fault_of_the_compiler_says_that_it_is_ours(kind, monkeypatch):
    def faulty(program, facts):
        raise kind

    monkeypatch.setattr(plan, "PASSES", (faulty,))
    A = te.placeholder((3,))
    with pytest.raises(kind) as caught:
        tecomp.build([A, A * 0.3172])(np.ones(3, "float32"))
    assert ["bug in tecomp" in note for note in caught.value.__notes__] == [True]


def test_a_fault_of_the_user_is_not_taken_for_ours():
    def faulty(_):
        raise AssertionError

    A = te.placeholder((3,))
    with pytest.raises(AssertionError) as in_formula:
        te.compute((3,), faulty)
    with pytest.raises(AssertionError) as in_callback:
        tecomp.build([A, te.callback((3,), [A], faulty)])(np.ones(3, "float32"))
    assert not hasattr(in_formula.value, "__notes__") and not hasattr(in_callback.value, "__notes__")
