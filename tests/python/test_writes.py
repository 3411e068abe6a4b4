import numpy as np
import pytest

import tecomp
from tests.python.alike import alike, counted, defined, floats


def test_a_write_to_an_argument_reaches_the_caller():
    x = floats(1, 2, 4)
    assert tecomp.jit(defined("x += 5"))(x) is None
    assert x.tolist() == [6, 7, 9]


def test_a_write_through_a_view():
    f = defined("y = x * 2; v = y[1:]; v += 10; return y")
    assert tecomp.jit(f)(floats(1, 2, 4)).tolist() == [2, 14, 18]


def test_an_update_keeps_the_dtype():
    x = np.uint8([200])
    result = tecomp.jit(defined("x += y; return x", "x, y"))(x, np.uint16([100]))
    assert (result.dtype, result.tolist(), x.tolist()) == ("uint8", [44], [44])
    with pytest.raises(TypeError, match="same_kind"):
        tecomp.jit(defined("x += 0.5"))(x)


def test_arguments_that_alias():
    f, x = tecomp.jit(defined("p *= 3; return p + q", "p, q")), floats(1, 2)
    assert f(floats(1, 2), floats(1, 2)).tolist() == [4, 8]
    assert f(x, x).tolist() == [6, 12]
    assert f(floats(1, 2), floats(1, 2)).tolist() == [4, 8]


def test_arguments_that_overlap_in_any_way():
    def views(*keys):
        def make():
            pool = counted(12)
            return *[pool[key] for key in keys], pool

        return make

    s = np.s_
    pairs = [
        (s[:4], s[4:8]),
        (s[:4], s[1:5]),
        (s[2:6], s[:4]),
        (s[:8:2], s[1:8:2]),
        (s[:4], s[3::-1]),
        (s[:4], s[:8:2]),
    ]
    alike(defined("p += q; q *= 2; return p - q", "p, q, pool"), *[views(*pair) for pair in pairs * 2])
    alike(defined("p += q", "p, q"), lambda: (x := counted(3, 3), x.T))


def test_a_copy_of_one_argument_misses_a_write_to_another():
    calls = [lambda: (x := counted(3, 5)[:, :4], x[::-1]), lambda: (x := counted(3, 4), x[::-1])]
    alike(defined("v = p.ravel(); q *= 3; return v", "p, q"), *calls)


def test_a_roll_of_rank_0_can_be_written():
    alike(defined("y = np.roll(x, 1); y[...] = 2; return y"), (np.array(1.0),))


def test_an_overlapping_copy_reads_first():
    y = floats(3, 1, 4, 1, 5, 9)
    tecomp.jit(defined("x[2:] = x[:-2]"))(y)
    assert y.tolist() == [3, 1, 3, 1, 4, 1]


@pytest.mark.parametrize(("text", "wanted"), [("y[i] += v", [12, 20, 34]), ("np.add.at(y, i, v)", [12, 20, 35])])
def test_a_repeated_index(text, wanted):
    y = floats(10, 20, 30)
    tecomp.jit(defined(text, "y, i, v"))(y, np.array([2, 0, 2]), floats(1, 2, 4))
    assert y.tolist() == wanted


@pytest.mark.parametrize("view", ["x.reshape(-1)", "x.ravel()", "x.T.reshape(-1)", "(x := x + 0).reshape(-1)"])
def test_a_reshape_is_a_view_exactly_when_numpys_is(view):
    layouts = [lambda: (counted(3, 4),), lambda: (counted(4, 3).T,), lambda: (counted(3, 8)[:, :4],)]
    alike(defined(f"v = {view}; v[1] = -1; return x"), *layouts, *layouts, lambda: (counted(3, 8)[:, ::2],))


@pytest.mark.parametrize(
    "text",
    [
        "x[1] = 7",
        "x[-1, ::2] = x[0, ::-2]",
        "x[:, None][1:] -= 1",
        "x.T[0] *= x[:, 1]",
        "x[x > 4] = 0",
        "x[x > 4] += x[x > 4] / 2",
        "x[x[:, 0] > 1] = x[0]",
        "x[[0, 1], [1, 0]] = 5, 6",
        "x[0], x[1] = x[1], x[0]",
        "np.add(x, 1, out=x, where=x < 3)",
        "np.multiply(x[0], 2, x[1])",
        "np.sum(x, 0, out=x[0])",
        "np.maximum.at(x, ([0, 0], [1, 1]), [9.0, 3.0])",
        "np.copyto(x[1:], x[:-1])",
        "x[1:, 1:].fill(x.sum())",
        "y = np.zeros(x.shape); y[1:] = x[:-1]; x[...] = y",
        "y = np.zeros(3); v = y[1:]; y[2] = x[0, 0]; x[0, :2] = v",
        "y = x.copy(); x += 1; return y",
        "y = x[0]; x *= 2; return y",
        "y = x[0, 0]; x *= 2; y += 1; return y",
        "y = x[[0]]; y += 1",
        "y = x.astype(float, copy=False); y += 1",
        "y = np.asarray(x); y += 1; y = np.array(x); y += 1",
        "z = x * 1j; z.real = x; z.imag[0] += 1; return z",
    ],
)
def test_a_write_is_numpys(text):
    alike(defined(text), (counted(3, 4),), (counted(5, 6)[::-1],))


def test_a_captured_array_is_written_at_each_call():
    total = np.zeros(2)

    @tecomp.jit
    def add(x):
        total[:] += x

    for _ in range(3):
        add(floats(1, 2))
    add(total)
    assert total.tolist() == [6, 12]


def test_a_call_refused_on_its_sizes_changes_nothing():
    f, x = tecomp.jit(defined("x += 1; x[:2] = y", "x, y")), floats(1, 2, 3)
    f(x.copy(), floats(1, 2))
    with pytest.raises(tecomp.ShapeError):
        f(x, floats(1, 2, 3))
    assert x.tolist() == [1, 2, 3]


def test_an_index_out_of_range_is_an_error():
    for text in ("x[i] = 0", "x[1:][i] = 0", "np.add.at(x, i, 1)"):
        with pytest.raises(tecomp.BoundsError):
            tecomp.jit(defined(text, "x, i"))(floats(1, 2, 3), np.array([0, 3]))


def test_a_read_only_array_is_not_written():
    f, x = tecomp.jit(defined("x += 1")), floats(1, 2)
    f(x)
    x.flags.writeable = False
    for function in (
        f,
        tecomp.jit(defined("x += 1")),
        tecomp.jit(defined("np.broadcast_to(x * 2, (2, 2))[0] = 1")),
    ):
        with pytest.raises(ValueError, match="read-only") as caught:
            function(x)
        assert isinstance(caught.value, tecomp.TecompError)
    assert x.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("x[0] = 5; x *= x", [0, 4, 6]),
        ("x[1:] += 3 * x[:-1]", [4, 4, 1]),
        ("x[x > 1] = 0", [1, 0, 0]),
        ("x[[2, 2]] = x[:2] * 7", [1, 8, 0]),
        ("np.add.at(x, [2, 2], x[:2] * 7)", [8, 8, 1]),
    ],
)
def test_a_gradient_passes_through_a_write_and_changes_no_argument(text, wanted):
    x = floats(1, 2, 3)
    assert tecomp.grad(defined(f"{text}; return x.sum()"))(x).tolist() == wanted
    assert x.tolist() == [1, 2, 3]


def test_a_tensor_outside_jit_never_changes():
    A = B = tecomp.te.placeholder((2,), "float64")
    B += 1
    C = tecomp.jit(defined("x *= 3; return x"))(B)
    assert [x.tolist() for x in tecomp.build([A, B, C])(floats(1, 2))] == [[2, 3], [6, 9]]
