"""A model that has run before runs again from the disk cache, with no translation."""

import numpy as np
import onnx
import pytest

import tecomp
from tecomp.frontends.onnx import model, shortcuts
from tests.onnx.models import parsed

TEXT = """(int64[batch] ids, float[m] shift) => (float[batch,20] y, float[batch,20] z) {
    rows = Gather(table, ids)
    turned = Transpose(w)
    scaled = Mul(bias, bias)
    product = MatMul(rows, turned)
    z = Add(product, scaled)
    y = Add(z, shift)
}"""
SHIFT = np.arange(20, dtype="float32")


def weights(seed):
    shapes, rng = {"table": (7, 40), "w": (20, 40), "bias": (20,)}, np.random.default_rng(seed)
    return {name: rng.integers(-4, 5, shape).astype("float32") for name, shape in shapes.items()}


def load(arrays):
    proto = parsed(TEXT)
    proto.graph.initializer.extend([onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()])
    return tecomp.onnx.load(proto)


def check(session, arrays, ids, shift=SHIFT):
    z = arrays["table"][ids] @ arrays["w"].T + arrays["bias"] ** 2
    got = session.run(None, {"ids": np.int64(ids), "shift": shift})
    assert [x.tolist() for x in got] == [(z + shift).tolist(), z.tolist()]


@pytest.fixture
def translations(monkeypatch):
    made, translate = [], model.Model._translate
    monkeypatch.setattr(shortcuts, "_LEAST_NODES", 1)
    monkeypatch.setattr(model.Model, "_translate", lambda *args: made.append(1) or translate(*args))
    return made


def test_the_sizes_that_any_earlier_load_met_need_no_translation(translations):
    arrays, calls = weights(1), [[3], [1, 2, 6] * 100]
    for ids in calls:
        check(load(arrays), arrays, ids)
    translations.clear()
    session = load(arrays)
    for ids in calls:
        check(session, arrays, ids)
    assert not translations


def test_other_weights_are_another_model(translations):
    first = weights(2)
    check(load(first), first, [1, 2])
    for name in first:
        changed = {**first, name: -first[name] + 1}
        check(load(changed), changed, [1, 2])


def test_a_call_that_a_recording_does_not_serve_is_translated(translations):
    arrays = weights(3)
    check(load(arrays), arrays, [1, 2])
    with pytest.raises(tecomp.BoundsError, match="7"):
        load(arrays).run(None, {"ids": np.int64([1, 7]), "shift": SHIFT})
    check(load(arrays), arrays, [1, 2], shift=SHIFT[:1] + 5)
    check(load(arrays), arrays, [1, 2], shift=SHIFT[::-1])
    assert "batch" in load(arrays).explain()


def test_nothing_is_kept_with_the_cache_off(translations, monkeypatch):
    monkeypatch.setenv("TECOMP_CACHE", "0")
    arrays = weights(4)
    for _ in range(2):
        translations.clear()
        check(load(arrays), arrays, [0])
        assert translations
