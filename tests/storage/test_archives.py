"""`.tar` files and pickles: the same kernel comes back, and a bad file is a `LibraryError`."""

import copy
import io
import json
import os
import pickle
import random
import tarfile

import ml_dtypes
import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.ir import dtypes
from tecomp.ir.script import STABLE
from tecomp.storage import archive, vocabulary
from tests.storage import samples
from tests.support.processes import run_python


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kernel.tar"


def reloaded(kernel, path):
    kernel.export_library(path)
    return tecomp.load_module(path)


@pytest.mark.parametrize("name", samples.KERNELS)
def test_a_kernel_comes_back_with_the_same_results_and_the_same_bytes(name, path):
    make, check = samples.KERNELS[name]
    loaded = reloaded(make(), path)
    check(loaded)
    loaded.export_library(path.with_name("again.tar"))
    assert path.with_name("again.tar").read_bytes() == path.read_bytes()


def test_a_loaded_kernel_makes_the_same_checks_with_the_same_messages(path):
    original = samples.strided_slice()
    loaded, x = reloaded(original, path), samples.random(9, 9)
    for error, args in [
        (tecomp.ShapeError, (x, 0, 0, 0, 1)),
        (tecomp.BoundsError, (x, -1, 1, 0, 1)),
        (tecomp.ArgumentError, (x.astype("float64"), 0, 1, 0, 1)),
    ]:
        with pytest.raises(error) as before:
            original(*args)
        with pytest.raises(error) as after:
            loaded(*args)
        assert str(after.value) == str(before.value)


def test_constants_keep_every_bit(path):
    values = [(-0.0, "float32"), (np.nan, "float64"), (-np.inf, "float16"), (5e-324, "float64"), (2**64 - 1, "uint64")]
    outputs = [te.compute((), lambda: te.const(value, dtype)) for value, dtype in values]  # noqa: B023
    for result, (value, dtype) in zip(reloaded(tecomp.build(outputs), path)(), values, strict=True):
        assert result.tobytes() == np.array(value, dtype).tobytes()


@pytest.mark.parametrize("dtype", [">f4", "bool", "complex64", ml_dtypes.bfloat16])
def test_a_stored_kernel_holds_a_copy_of_a_hidden_array(dtype, path):
    weights = np.arange(12).reshape(3, 4).astype(dtype)[::-1, ::2]
    expected = weights.T.copy()
    tecomp.build([tecomp.ops.asarray(weights).T]).export_library(path)
    weights[...] = 0
    np.testing.assert_array_equal(tecomp.load_module(path)(), expected)


def test_a_hidden_array_that_was_reshaped_in_place_is_refused(path):
    weights = np.ones((2, 3))
    kernel = tecomp.build([tecomp.ops.asarray(weights) + 1])
    weights.resize(6, refcheck=False)
    with pytest.raises(tecomp.DefinitionError, match="has changed"):
        kernel.export_library(path)


def test_variables_of_one_name_stay_apart(path):
    A, B = te.placeholder((te.var("n"),)), te.placeholder((te.var("n"),))
    outer = reloaded(tecomp.build([A, B, tecomp.ops.outer(A, B)]), path)
    assert outer(np.ones(3, "float32"), np.ones(5, "float32")).shape == (3, 5)


def test_a_long_chain_and_a_deep_formula_pickle():
    A = B = te.placeholder((te.var("n"),), "int32")
    for _ in range(600):
        B = B + 1
    C = te.compute(A.shape, lambda i: sum([A[i]] * 1500, B[i]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tecomp.build([A, C])))(np.ones(2, "int32")), [2101, 2101])


def test_every_stable_directive_has_a_stored_name():
    assert set(vocabulary.DIRECTIVES) == set(STABLE)


def test_an_experimental_schedule_is_stored_as_automatic(path):
    args = samples.matmul_arguments()
    samples.check_matmul(reloaded(tecomp.build(tecomp.auto_schedule(args), args, auto=False), path))
    document, _ = archive.unpack(archive.KERNEL, path.read_bytes())
    assert (document["schedule"], document["auto"]) == (None, True)


@pytest.mark.parametrize("triple", ["aarch64-linux-gnu", "x86_64-linux-gnu -mcpu=sapphirerapids"])
def test_a_kernel_for_another_cpu_is_compiled_for_this_one(triple, path):
    kernel = samples.matmul(target=f"llvm -mtriple={triple}")
    samples.check_matmul(reloaded(kernel, path))
    samples.check_matmul(pickle.loads(pickle.dumps(kernel)))


def test_files_load_in_another_process_with_no_toolchain(path):
    samples.matmul().export_library(path)
    path.with_suffix(".pickle").write_bytes(pickle.dumps(samples.matmul()))
    code = """
        a = np.arange(4, dtype="float32").reshape(2, 2)
        for kernel in (tecomp.load_module("kernel.tar"), pickle.load(open("kernel.pickle", "rb"))):
            print(kernel(a, a).tolist())
    """
    assert run_python(code, cwd=path.parent, PATH="").splitlines() == ["[[2.0, 3.0], [6.0, 11.0]]"] * 2


def test_a_pickle_is_restored_once_unless_its_hidden_arrays_changed():
    weights = np.ones(3, "float32")
    X = te.placeholder((3,))
    kernel = tecomp.build([X, X * weights])
    first = pickle.loads(pickle.dumps(kernel))
    assert pickle.loads(pickle.dumps(kernel)) is first
    weights[:] = 2
    assert (pickle.loads(pickle.dumps(kernel))(weights)[0], first(weights)[0]) == (4, 2)


@pytest.mark.parametrize("how", [".tar", ".so", "pickle"])
def test_a_callback_is_refused(how, tmp_path):
    A = te.placeholder((4,))
    kernel = tecomp.build([A, te.callback((4,), [A], np.sort, dtype="float32", name="Sorted")])
    with pytest.raises(tecomp.DefinitionError, match=r"Sorted .* is a te\.callback"):
        pickle.dumps(kernel) if how == "pickle" else kernel.export_library(tmp_path / f"f{how}")
    assert not list(tmp_path.iterdir())


def test_an_archive_is_a_plain_tar_file_of_json(path):
    samples.matmul().export_library(path)
    with tarfile.open(path) as file:
        assert file.getnames() == ["manifest.json", "definition.json"]
        assert json.load(file.extractfile("manifest.json"))["version"] == vocabulary.VERSION
        assert json.load(file.extractfile("definition.json"))["name"] == "matmul"


def test_any_truncation_or_altered_byte_is_noticed(path):
    samples.matmul().export_library(path)
    data = path.read_bytes()
    cut = [data[:size] for size in range(0, len(data), 64)]
    altered = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(0, len(data), 3)]
    for damaged in [*cut, *altered, data + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(tecomp.LibraryError, match=r"kernel\.tar"):
            tecomp.load_module(path)


def test_a_newer_version_is_refused_as_such(path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(archive, "VERSION", vocabulary.VERSION + 1)
        samples.matmul().export_library(path)
    with pytest.raises(tecomp.LibraryError, match=r"newer .* upgrade"):
        tecomp.load_module(path)


def test_a_foreign_archive_is_refused_and_nothing_is_extracted(path, monkeypatch):
    with tarfile.open(path, "w") as file:
        for name in ("manifest.json", "../escaped"):
            member = tarfile.TarInfo(name)
            member.size = 2
            file.addfile(member, io.BytesIO(b"{}"))
    inner = path.parent / "inner"
    inner.mkdir()
    monkeypatch.chdir(inner)
    with pytest.raises(tecomp.LibraryError, match="not a tecomp library"):
        tecomp.load_module(path)
    assert sorted(path.parent.rglob("*")) == [inner, path]


def test_each_loader_names_the_other(path):
    samples.matmul().export_library(path)
    with pytest.raises(tecomp.LibraryError, match=r"tecomp\.load_module"):
        tecomp.load_op_library(path)
    tecomp.export_op_library(path, samples.specializations()[-1:])
    with pytest.raises(tecomp.LibraryError, match=r"tecomp\.load_op_library"):
        tecomp.load_module(path)


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


@pytest.mark.parametrize("name", ["scheduled", "stages"])
def test_a_senseless_definition_with_a_good_checksum_loads_or_is_a_library_error(name, path):
    samples.KERNELS[name][0]().export_library(path)
    original, arrays = archive.unpack(archive.KERNEL, path.read_bytes())
    rng, refused = random.Random(0), 0
    for _ in range(150):
        document = copy.deepcopy(original)
        holder, key = rng.choice(list(_places(document)))
        holder[key] = rng.choice([None, True, -1, 2**70, 0.5, "", [], {}, [0], rng.choice(dtypes.ALL), *range(9)])
        path.write_bytes(archive.pack(archive.KERNEL, document, arrays))
        try:
            tecomp.load_module(path)
        except tecomp.LibraryError:
            refused += 1
    assert refused > 100


def test_bad_paths_get_clear_errors(tmp_path):
    kernel = samples.matmul()
    with pytest.raises(tecomp.LibraryError, match=r'"\.so" .* "\.tar"'):
        kernel.export_library(tmp_path / "f.zip")
    with pytest.raises(tecomp.LibraryError, match="cannot write"):
        kernel.export_library(tmp_path / "missing" / "f.tar")
    with pytest.raises(tecomp.LibraryError, match="No such file"):
        tecomp.load_module(tmp_path / "f.tar")
    with pytest.raises(tecomp.ArgumentError, match="path"):
        tecomp.load_module(3)


def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    samples.matmul().export_library(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tecomp.LibraryError, match="No space left"):
        samples.softmax().export_library(path)
    assert list(path.parent.iterdir()) == [path]
    assert tecomp.load_module(path).entry_name == "matmul"
