"""Lazy attributes are computed once, under no lock."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

from tecomp.lazy import lazy
from tests.support.pages import ROOT


def test_racing_threads_wait_for_nothing_and_get_one_value():
    both_inside = threading.Barrier(2, timeout=60)

    class Holder:
        @lazy
        def value(self):
            both_inside.wait()
            return object()

    holder = Holder()
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: holder.value, range(2))
    assert first is second is holder.value


def test_the_source_has_no_property_whose_lock_a_fork_could_copy():
    uses = re.compile(r"(?<!isinstance\(member, functools\.)cached_property")  # `jit` recognizes a user's
    assert [path.name for path in (ROOT / "tecomp").rglob("*.py") if uses.search(path.read_text())] == []
