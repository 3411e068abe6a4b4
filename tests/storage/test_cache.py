"""The disk cache: a hit does no compiling, a miss is never wrong, and a bad disk costs only time."""

import os
import stat
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.compiler import variants
from tecomp.runtime import cache
from tecomp.runtime.recent import Recent
from tests.storage import samples
from tests.support.processes import run_python

ONES = np.ones(4, "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    samples.check_matmul(samples.matmul())  # loads the code that kernels share, which is then no part of a test
    monkeypatch.setenv("TECOMP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TECOMP_CACHE", raising=False)
    # With nothing kept in this process, every hit is the disk's.
    monkeypatch.setattr(cache, "_memory", Mock(get=lambda key: None))
    monkeypatch.setattr(variants, "_in_use", weakref.WeakValueDictionary())
    return tmp_path / "cache"


@pytest.fixture
def plans(monkeypatch):
    """Grows by one for each run of the scheduler."""
    calls, plan = [], variants.plan
    monkeypatch.setattr(variants, "plan", lambda *args: calls.append(args) or plan(*args))
    return calls


def mapped(formula, dtype="float32", **options):
    A = te.placeholder((te.var("n"),), dtype)
    return tecomp.build([A, te.compute(A.shape, lambda i: formula(A[i]))], **options)


def increment():
    return mapped(lambda a: a + 1)(ONES).tolist()


def test_a_warm_process_neither_schedules_nor_generates_code(folder):
    calls = """
        from tests.storage import samples
        for size in (3, 300, 3):
            a = samples.random(size, size)
            samples.close(samples.matmul()(a, a.T), a @ a.T)
            samples.close(samples.matmul()(a, a), a @ a)
        samples.check_scheduled(samples.scheduled())
    """
    forbid = """
        import llvmlite.binding
        llvmlite.binding.parse_assembly = tecomp.compiler.variants.plan = tecomp.compiler.variants.emit_module = None
    """
    run_python(calls, PYTHONHASHSEED=1)
    before = sorted(folder.iterdir())
    run_python(forbid + calls, PYTHONHASHSEED=2)
    assert sorted(folder.iterdir()) == before


def test_a_size_class_is_not_mistaken_for_another(plans):
    for _ in range(2):
        del plans[:]
        for m, k, n in [(1, 200, 200), (200, 200, 1), (200, 200, 200), (2, 2, 2)]:
            a, b = samples.random(m, k), samples.random(k, n)
            samples.close(samples.matmul()(a, b), a @ b)
    assert plans == []


def test_formulas_that_differ_in_anything_get_their_own_code():
    for _ in range(2):
        assert increment() == [2] * 4
        assert mapped(lambda a: a + 2)(ONES)[0] == 3
        assert mapped(lambda a: a * 2)(ONES)[0] == 2
        assert mapped(lambda a: a + 1, "int8")(np.array([127], "int8"))[0] == -128
        assert [np.signbit(mapped(lambda a: a * zero)(ONES)[0]) for zero in (0.0, -0.0)] == [False, True]  # noqa: B023


def test_the_order_in_which_variables_were_made_does_not_confuse_it():
    for order in (slice(None), slice(None, None, -1)):
        p, q = [te.var("v"), te.var("v")][order]
        assert tecomp.build([p, q, te.compute((), lambda: p - q)])(5, 3) == 2  # noqa: B023


def test_hidden_arrays_and_callbacks_are_those_of_the_new_kernel(plans):
    for weight, function in [(2, np.negative), (3, np.square)]:
        A = te.placeholder((4,))
        B = te.callback((4,), [A * (ONES * weight)], function, dtype="float32")
        assert tecomp.build([A, B])(ONES)[0] == function(weight)
    assert len(plans) == 2  # the product and the callback, each once


def test_the_key_covers_the_schedule_the_target_and_the_compiler(plans, monkeypatch):
    def split(factor):
        A = te.placeholder((te.var("n"),))
        B = A + 1
        s = te.create_schedule(B.op)
        s[B].split(B.op.axis[0], factor=factor)
        return tecomp.build(s, [A, B])._definition.fingerprint()

    assert split(2) == split(2) != split(3)
    del plans[:]
    increment(), increment()
    mapped(lambda a: a + 1, auto=False)(ONES)
    mapped(lambda a: a + 1, target="llvm -mcpu=generic")(ONES)
    monkeypatch.setattr(cache, "_compiler_digest", lambda: "another release")
    increment()
    assert len(plans) == 4


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + bytes(range(9))])
def test_a_damaged_entry_is_compiled_again_and_mended(damage, folder, plans):
    increment()
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert increment() == increment() == [2] * 4
    assert len(plans) == 2


def test_an_entry_under_the_name_of_another_is_a_miss(folder):
    cache.write(["a"], b"one")
    (first,) = folder.iterdir()
    cache.write(["b"], b"two")
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert cache.read(["b"]) is None


def test_a_kill_in_the_middle_of_a_write_leaves_no_entry(folder):
    run_python("""
        import pathlib
        pathlib.Path.replace = lambda *_: os._exit(0)
        tecomp.runtime.cache.write(["key"], b"code")
    """)
    assert len(list(folder.iterdir())) == 1
    assert cache.read(["key"]) is None
    tecomp.clear_cache()
    assert not list(folder.iterdir())


def test_a_full_disk_only_costs_a_compile(folder):
    output = run_python("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(tecomp.jit(lambda x: x + 1)(np.ones(2)))
    """)
    assert (output, list(folder.iterdir())) == ("[2. 2.]\n", [])


def test_a_folder_that_cannot_be_made_only_costs_a_compile(folder):
    folder.write_text("a file")
    assert increment() == [2] * 4
    tecomp.clear_cache()


def test_processes_share_a_folder():
    code = "from tests.storage import samples; samples.check_matmul(samples.matmul()); print('right')"
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(run_python, [code] * 3)) == ["right\n"] * 3


def test_it_is_private_and_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TECOMP_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    increment()
    assert stat.S_IMODE((tmp_path / "tecomp").stat().st_mode) == 0o700
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in (tmp_path / "tecomp").iterdir()} == {0o600}


def test_a_folder_that_others_can_write_is_not_used(folder, plans):
    increment()
    folder.chmod(0o777)
    increment()
    assert len(plans) == 2


def test_it_can_be_turned_off(folder, plans, monkeypatch):
    monkeypatch.setenv("TECOMP_CACHE", "0")
    assert increment() == increment() == [2] * 4
    assert (len(plans), folder.exists()) == (2, False)


def test_clearing_spares_other_files_and_built_kernels(folder):
    kernel = mapped(lambda a: a + 1)
    kernel(ONES)
    (folder / "notes.txt").touch()
    tecomp.clear_cache()
    assert os.listdir(folder) == ["notes.txt"]
    assert kernel(ONES)[0] == 2


def test_its_size_is_bounded_and_the_entries_in_use_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    for number in range(20):
        cache.write([str(number)], bytes(1000))
        for entry in folder.iterdir():  # the clock of a file system may be coarse
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert cache.read(["0"]) == bytes(1000)
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 5000
    assert (cache.read(["19"]), cache.read(["1"])) == (bytes(1000), None)


def test_the_table_in_memory_is_bounded_by_count_and_by_size():
    table = Recent(max_entries=3, max_bytes=10)
    for key in b"abc":
        table.put(bytes([key]), key, 1)
    table.get(b"a")
    table.put(b"d", 0, 1)
    assert [key for key in (b"a", b"b", b"c", b"d") if table.get(key) is not None] == [b"a", b"c", b"d"]
    table.put(b"e", 0, 9)
    assert [key for key in (b"a", b"c", b"d", b"e") if table.get(key) is not None] == [b"d", b"e"]
