import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support.guard import ENDS, LAYOUTS, guarded


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
def test_a_guarded_array_holds_its_values(layout, shape):
    array = np.random.default_rng(0).random(shape)
    for end in ENDS:
        np.testing.assert_array_equal(guarded(array, end, layout), array)


@pytest.mark.parametrize(("end", "offset"), [("start", -1), ("end", 5)])
def test_one_byte_outside_is_fatal(end, offset, request):
    script = (
        "import ctypes, resource; from tests.support.guard import guarded_empty;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"a = guarded_empty((5,), 'uint8', {end!r}); ctypes.string_at(a.ctypes.data + {offset}, 1)"
    )
    child = subprocess.run([sys.executable, "-c", script], cwd=request.config.rootpath, check=False)
    assert -child.returncode in (signal.SIGSEGV, signal.SIGBUS)
