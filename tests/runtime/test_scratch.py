"""Large scratch blocks are kept between calls, up to a limit, and never lent twice."""

from tests.support.processes import run_python

# Each test has a process of its own, in which nothing is kept yet.
ALLOCATOR = """
import ctypes
from tecomp.runtime import pool
from tecomp.runtime.shared import permanent_library
names = ["tecomp_allocate", "tecomp_release", "kept_bytes"]
source = pool.SOURCE.replace(" hidden ", " ").replace("@kept_bytes = internal", "@kept_bytes =")
library = permanent_library(source, names)
allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)(library["tecomp_allocate"])
release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["tecomp_release"])
kept, MIB = ctypes.c_int64.from_address(library["kept_bytes"]), 1 << 20
"""


def test_a_block_is_reused_only_for_a_size_that_it_suits():
    run_python(f"""{ALLOCATOR}
block = allocate(4 * MIB)
release(block)
assert block % 64 == 0 and kept.value == 4 * MIB
assert block not in (allocate(4 * MIB + 1), allocate(2 * MIB))
assert allocate(4 * MIB - 999) == block and kept.value == 0
for size in (0, 1000, 64 * MIB + 1):
    release(allocate(size))
assert kept.value == 0
assert allocate(-1) is allocate(2**63 - 1) is allocate(2**62) is None
""")


def test_old_blocks_make_way_for_the_latest():
    run_python(f"""{ALLOCATOR}
sizes = [MIB] * 40 + [64 * MIB] * 3 + [3 * MIB] * 20 + [50 * MIB] * 4
for size, block in [(size, allocate(size)) for size in sizes]:
    release(block)
    assert size <= kept.value <= 128 * MIB
before = kept.value
allocate(50 * MIB)
assert kept.value == before - 50 * MIB
""")


def test_threads_never_share_a_block():
    run_python(f"""{ALLOCATOR}
from concurrent.futures import ThreadPoolExecutor

def borrow(number):
    for turn in range(300):
        size = MIB * (1 + turn % 3)
        blocks = [allocate(size) for _ in range(3)]
        marks = [ctypes.c_int64.from_address(block + size - 8) for block in blocks]
        for place, mark in enumerate(marks):
            mark.value = 3 * number + place
        release(allocate(size))
        assert [mark.value - 3 * number for mark in marks] == [0, 1, 2]
        list(map(release, blocks))

list(ThreadPoolExecutor(8).map(borrow, range(8)))
assert 0 < kept.value <= 16 * 3 * MIB
""")
