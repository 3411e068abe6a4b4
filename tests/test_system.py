"""What tecomp asks of the operating system."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tecomp import system
from tests.support.pages import ROOT
from tests.support.processes import environment, run

ON_SIXTEEN_CORES = """
#define _GNU_SOURCE
#include <sched.h>
#undef CPU_COUNT
#define CPU_COUNT(set) 16
#include "cores.c"
int main(int count, char **words) { printf("%ld", usable_cores(words[1])); }
"""


def test_another_system_is_refused_in_one_sentence():
    script = "import sys, numpy, llvmlite.binding; sys.platform = 'win32'; import tecomp"
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("ImportError: tecomp needs Linux or macOS, but this system is win32")


def test_no_other_module_asks_for_what_only_some_systems_have():
    unportable = re.compile(r"os\.(\w*fork|sched_|gete?[ug]id|uname|sysconf)|sys\.platform|[\"']/(proc|sys)/|fcntl")
    assert [path.name for path in (ROOT / "tecomp").rglob("*.py") if unportable.search(path.read_text())] == [
        "system.py"
    ]


@pytest.fixture(scope="module")
def count_in_c(tmp_path_factory):
    """An exported library's count, as a program."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    program = tmp_path_factory.mktemp("cores") / "cores"
    run("cc", "-x", "c", "-", "-I", ROOT / "tecomp/storage/export", "-o", program, input=ON_SIXTEEN_CORES)
    return program


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/not/mounted", {"cpu.max": "10000 100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/\n2:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
        ("nonsense", {}, 16),
    ],
)
def test_a_control_group_rations_the_cores(tmp_path, monkeypatch, count_in_c, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16), raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.usable_cores(tmp_path) == cores
    assert int(run(count_in_c, tmp_path)) == cores
