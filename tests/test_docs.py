"""Every example in the README, in docs/ and in a public docstring runs."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tecomp
from tecomp import nd, ops, te
from tecomp.ir.function import format_function
from tecomp.ir.program import format_program
from tecomp.transforms.closing import whole_program
from tests.support.pages import ROOT, python_blocks
from tests.support.processes import environment, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def public_objects():
    """Each public function, class and method once, under the first name that reaches it."""
    found, pending = {}, [("tecomp", tecomp)]
    for path, value in pending:
        if id(value) in found:
            continue
        found[id(value)] = (path, value)
        if inspect.ismodule(value):
            pending += [(f"{path}.{name}", getattr(value, name)) for name in value.__all__]
        elif inspect.isclass(value):
            members = vars(value).items()
            pending += [(f"{path}.{name}", member) for name, member in members if is_public_method(name, member)]
    return [pytest.param(path, value, id=path) for path, value in found.values() if not inspect.ismodule(value)]


def is_public_method(name, member):
    return inspect.isfunction(member) and not name.startswith("_")


@pytest.mark.parametrize(("path", "value"), public_objects())
def test_a_public_name_has_an_example_that_runs(path, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "tecomp": tecomp, "te": te, "ops": ops, "nd": nd}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(value) or "", names, path, None, None)
    assert test.examples, f"{path} has no docstring with an example"
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL)
    assert not runner.run(test, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    """In a process of its own, since a page may register ops or set the number of threads."""
    # Blank lines put each block on the lines that it has in the page, for the traceback.
    lines = []
    for start, code in python_blocks(page):
        lines += [""] * (start - 1 - len(lines)) + code.splitlines()
    script = tmp_path / f"{page.name.replace('.', '_')}.py"
    script.write_text("\n".join(lines))
    command = [sys.executable, script]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), text=True, capture_output=True, timeout=600)
    missing_torch = "ModuleNotFoundError: No module named 'torch'" in done.stderr
    if done.returncode and missing_torch:
        pytest.skip("the page ran up to its first use of PyTorch, which is not installed")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = [Path(target) for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)]
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_shows_todays_functions_and_programs():
    page, names, printed = ROOT / "docs" / "architecture.md", {}, []
    exec("\n".join(code for _, code in python_blocks(page)), names)
    for kernel in [value for value in names.values() if isinstance(value, tecomp.Kernel)]:
        program, (whole,) = kernel._caller.executable.program, whole_program(kernel._contract.body, None, True).steps
        printed += [format_program(program), format_function(whole.function, program.name)]
        printed += [format_function(function, program.names[key]) for key, function in program.functions.items()]
    shown = re.findall(r"^(?:function|program) \w+\(.*(?:\n    .*)+", page.read_text(), flags=re.MULTILINE)
    assert shown and [text for text in shown if text not in printed] == []


def test_the_demo_runs():
    assert run(sys.executable, ROOT / "examples" / "demo.py", env=environment()).count("equal") == 4
