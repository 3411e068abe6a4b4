"""Files that earlier releases wrote still load, and mean what they meant."""

import ctypes
import pickle
import platform

import numpy as np
import pytest

import tecomp
from tecomp.storage import archive, vocabulary
from tests.storage import samples

versions = pytest.mark.parametrize(
    "folder", [samples.FIXTURES / f"version{n}" for n in range(1, vocabulary.VERSION + 1)], ids=lambda path: path.name
)
on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the library is code for x86-64 Linux"
)


@pytest.mark.parametrize(
    ("version", "name"),
    [(n, name) for name in samples.KERNELS for n in range(samples.FIRST_VERSIONS.get(name, 1), vocabulary.VERSION + 1)],
)
def test_an_archive_loads(version, name):
    kernel = tecomp.load_module(samples.FIXTURES / f"version{version}" / f"{name}.tar")
    assert kernel.entry_name == name
    samples.KERNELS[name][1](kernel)


@versions
def test_stored_directives_give_the_loops_that_they_give_today(folder):
    stored = tecomp.load_module(folder / "scheduled.tar")
    assert stored.get_source("loops") == samples.scheduled().get_source("loops")


@versions
def test_a_pickle_loads(folder):
    samples.check_matmul(pickle.loads((folder / "matmul.pickle").read_bytes()))


def test_pickled_jit_and_grad_functions_load():
    x, y = np.array([1.0, 2.0]), np.array([3.0, 5.0])
    for data in pickle.loads((samples.FIXTURES / "version1" / "functions.pickle").read_bytes()):
        f = pickle.loads(data)
        assert f["decorated"](x, 0, scale=3) == 9
        assert f["wrapped"](x, y, 3)[0] == 43
        assert [each.tolist() for each in f["grad"](x, y)[0]] == [[6, 20], [1, 4]]
        (value, _), gradient = f["value_and_grad"](x, y, 3)
        assert (value, gradient.tolist()) == (43, [1, 8])
        assert f["grad of decorated"](x, 0).tolist() == [2, 2]


@versions
def test_an_op_library_loads(folder):
    samples.check_library(tecomp.load_op_library(folder / "ops.tar"))


@versions
@on_x86_linux
def test_a_shared_library_loads(folder):
    samples.check_matmul(tecomp.load_module(folder / "matmul.so"))


@versions
@on_x86_linux
def test_the_c_interface_is_what_it_was(folder, tmp_path):
    def interface(path):
        code = [line for line in path.read_text().splitlines() if not line.lstrip().startswith(("/*", "*"))]
        return {line.partition("/*")[0].strip() for line in code if "FORMAT_VERSION" not in line}

    samples.matmul().export_library(tmp_path / "matmul.so")
    assert interface(folder / "matmul.h") <= interface(tmp_path / "matmul.h")
    assert ctypes.CDLL(folder / "matmul.so").matmul_format_version() == int(folder.name.removeprefix("version"))


def test_the_fixtures_use_every_stored_word():
    documents = [
        archive.unpack(archive.OP_LIBRARY if path.name == "ops.tar" else archive.KERNEL, path.read_bytes())[0]
        for path in samples.FIXTURES.glob("*/*.tar")
    ]
    entries = [entry for document in documents for entry in document["graph"]]
    steps = [step for document in documents if document.get("schedule") for step in document["schedule"]["steps"]]
    assert {entry[1] for entry in entries if entry[0] == "call"} == set(vocabulary.FUNCTIONS)
    assert {entry[1] for entry in entries if entry[0] == "builtin_reducer"} == set(vocabulary.REDUCERS)
    assert {step[0] for step in steps} == set(vocabulary.DIRECTIVES)
    assert {entry[9] for entry in entries if entry[0] == "scatter"} == set(vocabulary.COMBINES)
    kinds = "variable constant call cast select read reduce builtin_reducer reducer output placeholder array compute"
    later = ("loop", "branch", "bind", "reinterpret")
    assert {entry[0] for entry in entries} == {*kinds.split(), "scatter", "scatter_add", "scan", "copy", *later}


@versions
def test_a_stored_requirement_is_still_checked(folder):
    with pytest.raises(tecomp.ShapeError, match="range"):
        tecomp.load_module(folder / "stages.tar")(samples.random(6, 2), np.zeros(6, "int32"), 1.0, bins=1)
