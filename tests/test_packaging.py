"""tecomp works once installed, away from the checkout. Its dependencies are those of the running environment."""

import os
import shutil
import sys
import zipfile
from importlib.util import find_spec

import pytest

from tests.support.pages import ROOT, python_blocks
from tests.support.processes import run

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, so that no build leaves files in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "tecomp", folder / "tecomp", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source)
    (path,) = folder.glob("tecomp-*-py3-none-any.whl")
    return path


def check_readme_examples(requirement, folder):
    site = folder / "site"
    run(*PIP, "install", *OFFLINE, "--target", site, requirement)
    examples = [code for _, code in python_blocks(ROOT / "README.md") if "onnx" not in code or find_spec("onnx")]
    script = "\n".join([*examples, "print(tecomp.__file__)"])
    # An empty PATH: no compiler or linker is needed.
    output = run(sys.executable, "-c", script, cwd=folder, env={**os.environ, "PYTHONPATH": str(site), "PATH": ""})
    assert output.splitlines()[-1] == str(site / "tecomp" / "__init__.py")


def test_the_wheel_holds_every_file_of_the_package_and_no_other(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {str(path.relative_to(source)) for path in (source / "tecomp").rglob("*") if path.is_file()}
    assert "tecomp/py.typed" in shipped


def test_the_readme_examples_run_from_a_wheel(wheel, tmp_path):
    check_readme_examples(wheel, tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_readme_examples_run_from_a_git_url(source, tmp_path):
    # Without git's own variables, which under a hook would point these commands at the checkout.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run(*git, *command, cwd=source, env=environment)
    check_readme_examples(f"git+file://{source}", tmp_path)
