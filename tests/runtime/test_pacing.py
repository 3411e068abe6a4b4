"""The pool's choice between threads and its caller alone, on a simulated clock."""

import ctypes

from tecomp.runtime import pool
from tecomp.runtime.llvm import Library, compile_object
from tecomp.target import host_target

ASK = """
define i64 @ask(i64 %time, i64 %nanoseconds) {
  %alone = call i1 @goes_alone(i64 %time, i64 %nanoseconds)
  %answer = zext i1 %alone to i64
  ret i64 %answer
}
"""


class Stream:
    def __init__(self):
        self.library = Library(compile_object(pool.SOURCE + ASK, host_target()), ["ask"])
        self.ask = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(self.library["ask"])
        self.time = 10**9

    def share_alone(self, alone, shared, jobs=50_000):
        """Of jobs that take so many nanoseconds each way."""
        count = 0
        for _ in range(jobs):
            goes_alone = self.ask(self.time, 10_000)
            count += goes_alone
            self.time += alone if goes_alone else shared
        return count / jobs


def test_short_jobs_go_the_quicker_way_and_follow_a_change():
    stream = Stream()
    assert stream.share_alone(alone=10_000, shared=6_000) < 0.05
    assert stream.share_alone(alone=10_000, shared=18_000) > 0.8
    assert stream.share_alone(alone=10_000, shared=18_000) > 0.95
    assert stream.share_alone(alone=10_000, shared=6_000) < 0.3
    assert stream.share_alone(alone=10_000, shared=6_000) < 0.05


def test_threads_are_kept_in_a_tie():
    assert Stream().share_alone(alone=10_000, shared=10_500) < 0.05


def test_a_pause_or_a_clock_set_back_returns_to_threads():
    for jump in (10**6, -(10**8)):
        stream = Stream()
        assert stream.share_alone(alone=10_000, shared=18_000) > 0.9
        stream.time += jump
        assert stream.share_alone(alone=10_000, shared=18_000, jobs=50) == 0
