import collections
import concurrent.futures
import functools
import inspect
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tecomp
from tecomp import ops, te

X = np.arange(12, dtype="float32").reshape(3, 4)
Pair = collections.namedtuple("Pair", "first second")


def counting(function, **options):
    """`function` under jit, and a list that grows with each trace."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    traced.__wrapped__ = function
    return tecomp.jit(traced, **options), traces


def assert_same(got, wanted):
    assert type(got) is np.ndarray
    assert_array_equal(got, wanted, strict=True)


def test_a_hundred_shapes_share_one_trace():
    f, traces = counting(lambda x: x - x.max(-1, keepdims=True))
    for shape in np.ndindex(10, 10):
        x = np.arange((shape[0] + 2) * (shape[1] + 2), dtype="float32").reshape(shape[0] + 2, -1)
        assert_same(f(x), x - x.max(-1, keepdims=True))
    assert len(traces) == 1


def test_each_signature_is_traced_once_and_never_mistaken_for_another():
    f, traces = counting(lambda x, y: ops.squeeze(x + y))
    others = [X, X[:1], X[:, :1], X[0], X.astype("int32"), X.astype("float64"), 2, 2.0, True, np.float64(2), 2j]
    pairs = [*[(X, y) for y in others], (X[:1], X[:1]), (X[:0], X[:0]), (X.astype("int8"), 2), (X.astype("int8"), 2.0)]
    for x, y in [*pairs, *pairs[::-1], *pairs]:
        assert_same(f(x, y), np.squeeze(x + y))
    assert len(traces) == len(pairs)


def test_a_warm_call_skips_the_slow_path(monkeypatch):
    f, g = tecomp.jit(lambda x, y: x + y), tecomp.jit(lambda x, y: {"sum": x + y})
    for function in (f, g):
        function(X, X), function(X, 1.0), function(X, X[:1])
        monkeypatch.setattr(function, "_dispatch", None)
    for y in (X * 2, 5.0, X[1:2]):
        assert_same(f(X, y), X + y)
        assert_same(g(X, y)["sum"], X + y)


def test_warm_calls_with_keywords_containers_and_fixed_values_skip_the_slow_path(monkeypatch):
    def plain(x, axis, shift, more=(), name="sum"):
        return getattr(sum(more, x - shift["by"]), name)(axis)

    f = tecomp.jit(plain, static="axis")
    calls = [
        lambda f, x: f(x, 0, {"by": 1.5}),
        lambda f, x: f(x, 1, {"by": 1.5}),
        lambda f, x: f(x, 1, {"by": np.float64(1.5)}),
        lambda f, x: f(x, 1, {"by": 2j}),
        lambda f, x: f(shift={"by": x[:1]}, more=[X, 2], x=x, axis=(0,)),
        lambda f, x: f(x, name="max", axis=0, shift={"by": X}),
        lambda f, x: f(x, name="min", axis=0, shift={"by": X}),
    ]
    for call in calls:
        call(f, X)
    monkeypatch.setattr(f, "_dispatch", None)
    for call in calls:
        assert_same(call(f, X * 3), call(plain, X * 3))


def test_numbers_are_weak_run_time_values_however_they_are_passed():
    f, traces = counting(lambda x, scale, count=3: x[:count] * scale)
    assert_same(f(X, 0.5, 2), X[:2] * 0.5)
    assert_same(f(count=-1, scale=0.1, x=X), X[:-1] * 0.1)
    assert_same(f(X, count=9, scale=3.0), X * 3)
    assert len(traces) == 1


def test_any_array_will_do():
    f, traces = counting(lambda x: x + 1)
    unaligned = np.frombuffer(b"-" + X.tobytes(), "float32", offset=1).reshape(3, 4)
    for x in (X, X.T, X[::-1, ::2], X.astype(">f4"), unaligned, tecomp.nd.array(X), X.view(np.recarray)):
        assert_same(f(x), np.asarray(x, "float32") + 1)
    assert len(traces) == 1


def test_containers_nest_in_arguments_and_results():
    @tecomp.jit
    def f(layers, *rest, **named):
        total = layers[0]["w"] * layers[0]["k"] + layers[1].second + rest[0] + named["extra"][0]
        return {"total": total, "more": [Pair(total.sum(), None), ("text", True)], "shape": total.shape}

    result = f([{"w": X, "k": 2}, Pair(None, X)], X, extra=(1.0,))
    assert_same(result["total"], 4 * X + 1)
    assert result["more"] == [Pair(276, None), ("text", True)] and type(result["more"][0]) is Pair
    assert result["shape"] == (3, 4)


def test_every_result_is_a_new_array():
    f = tecomp.jit(lambda x: (x, x, y := x + 1, y, y * 2, X))
    arrays = [X, *f(X)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert_array_equal(arrays[1:], [X, X, X + 1, X + 1, 2 * X + 2, X])


def test_results_with_one_array_or_none_keep_their_form():
    for _ in range(2):
        assert tecomp.jit(lambda x: None)(X) is None
        assert tecomp.jit(lambda x: ())(X) == ()
        assert tecomp.jit(lambda x: (x.sum(),))(X) == (66,)
        assert_same(tecomp.jit(lambda: ops.arange(3))(), np.arange(3))


def test_static_parameters_strings_bools_and_none_are_fixed_in_the_trace():
    def reduce(x, axes, name, keepdims, offset=None):
        return getattr(x if offset is None else x + offset, name)(tuple(axes), keepdims=keepdims)

    f, traces = counting(reduce, static="axes")
    calls = [([0], "sum", False), ([1], "sum", False), ([1], "max", False), ([1], "max", True), ([1], "max", True, 1)]
    for call in calls * 2:
        assert_same(f(X, *call), reduce(X, *call))
    assert len(traces) == len(calls)


def test_an_axis_and_a_function_are_fixed_without_being_static():
    f, traces = counting(lambda x, axis, g: g(x).sum(axis))
    for axis, g in [(0, np.abs), (1, np.abs), (1, np.negative)] * 2:
        assert_same(f(X, axis, g), g(X).sum(axis))
    assert len(traces) == 3


def test_static_values_that_python_takes_for_equal_are_told_apart():
    f, x = tecomp.jit(lambda x, k: x * k, static=["k"]), np.ones(2, "int8")
    for k in (1, 1.0, True, 0.0, -0.0):
        assert f(x, k).tobytes() == (x * k).tobytes()


def test_a_hidden_array_is_read_afresh():
    weights = np.ones((4, 2), "float32")
    f, traces = counting(lambda x: x @ weights + ops.asarray(weights.T)[0, 1])
    for _ in range(3):
        weights += 1
        assert_same(f(X), X @ weights + weights[1, 0])
    assert len(traces) == 1


def test_on_tensors_it_joins_the_graph():
    @tecomp.jit
    def diagonal_plus(x, offsets, k):
        return te.compute(x.shape[:1], lambda i: x[i, i] + offsets[i] * k)

    outer = tecomp.jit(lambda x: diagonal_plus(x * 2, X[0], 3) - 1)
    assert_same(outer(X), 2 * X.diagonal() + X[0, :3] * 3 - 1)
    A = te.placeholder((3, 4))
    assert_same(tecomp.build([A, outer(A)])(X), outer(X))


def test_a_method():
    class Layer:
        weights = X

        @tecomp.jit(static="self")
        def forward(self, x):
            return x @ self.weights.T

    assert_same(Layer().forward(X), X @ X.T)


def test_threads_share_one_trace():
    f, traces = counting(lambda x: ops.nn.softmax(x).sum(-1))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for result in pool.map(f, [X * k for k in range(16)]):
            assert_allclose(result, 1, rtol=1e-6)
    assert len(traces) == 1


def test_a_failed_call_leaves_the_function_usable():
    f = tecomp.jit(lambda a, b: a @ b)
    for _ in range(2):
        with pytest.raises(tecomp.ShapeError, match=r"a\.shape\[1\].*b\.shape\[0\]"):
            f(X, X)
        assert_same(f(X, X.T), X @ X.T)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tecomp.jit(lambda x: x)(X, X), tecomp.ArgumentError, "too many"),
        (lambda: tecomp.jit(lambda x, g: x)(X, iter([])), tecomp.ArgumentError, "static='g'"),
        (lambda: tecomp.jit(lambda x: x)(np.array(["a"])), tecomp.ArgumentError, "x has dtype"),
        (lambda: tecomp.jit(lambda x: x)(np.ma.zeros(3)), tecomp.ArgumentError, "mask"),
        (lambda: tecomp.jit(lambda x, k: x + k)(X, 2**70), tecomp.ArgumentError, "k"),
        (lambda: tecomp.jit(lambda x: x, static="x")(X), tecomp.ArgumentError, "hashable"),
        (lambda: tecomp.jit(lambda x: x, static="y"), tecomp.DefinitionError, "'y'"),
        (lambda: tecomp.jit(lambda x: x, static=0), tecomp.DefinitionError, "names"),
        (lambda: tecomp.jit(3), tecomp.DefinitionError, "function"),
        (lambda: tecomp.jit(lambda x: [{x}])(X), tecomp.DefinitionError, r"result\[0\]"),
        (lambda: tecomp.jit(lambda x: sorted(x[0]))(X), tecomp.DefinitionError, "branch"),
    ],
)
def test_misuse_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_it_pickles_by_name_as_a_function_does(tmp_path):
    source = """
        import tecomp

        @tecomp.jit(static="axis")
        def total(x, axis, *, scale=2):
            return x.sum(axis) * scale

        def plain(x):
            return x + 1
    """
    (tmp_path / "pickled_model.py").write_text(textwrap.dedent(source))
    script = f"""
        import pickle, sys
        import numpy as np
        import tecomp
        sys.path.insert(0, {str(tmp_path)!r})
        if sys.argv[1] == "dump":
            from pickled_model import plain, total
            assert all(pickle.loads(pickle.dumps(total, protocol)) is total for protocol in range(6))
            sys.stdout.buffer.write(pickle.dumps([total, tecomp.jit(plain)]))
        else:
            total, plain = pickle.load(sys.stdin.buffer)
            print(total(plain(np.ones((2, 3), int)), 0))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    data = subprocess.run([*command, "dump"], capture_output=True, check=True).stdout
    assert subprocess.run([*command, "load"], input=data, capture_output=True, check=True).stdout == b"[8 8 8]\n"


def test_cloudpickle_takes_a_local_function_by_value():
    offset = X + 1
    f = tecomp.jit(lambda x: x + offset)
    f(X)
    assert_same(pickle.loads(pytest.importorskip("cloudpickle").dumps(f))(X), 2 * X + 1)


def test_dict_keys_that_are_equal_but_of_other_types_have_their_own_traces():
    scaled = tecomp.jit(lambda table: [key * value for key, value in table.items()])
    x = np.ones(2, "int32")
    for key in (2, 2.0, 2, 2.0):
        assert scaled({key: x})[0].dtype.kind == (key * x).dtype.kind


def test_a_bound_jit_method_has_a_gradient():
    class Model:
        @tecomp.jit(static=("self", "power"))
        def loss(self, x, power):
            return (x**power).sum()

    assert tecomp.grad(Model().loss)(np.array([1.0, 2.0]), 3).tolist() == [3, 12]


def test_a_callable_may_have_an_attribute_called_static():
    class Loss:
        static = True

        def __call__(self, x):
            return (x * x).sum()

    assert tecomp.grad(Loss())(np.array([1.0, 2.0])).tolist() == [2, 4]


def test_a_warm_function_still_takes_every_form_of_call():
    f, x = tecomp.jit(lambda x, scale=2.0, a0=1.0: x * scale + a0), np.ones(3)
    for _ in range(3):
        results = [f(x, 3.0), f(x), f(x, a0=5.0), f(x=x), f(x, 3.0, 4.0), f(x, 3.0), f(x.astype("float32"), 3)]
        assert [result[0] for result in results] == [4, 3, 7, 3, 7, 4, 4]
        with pytest.raises(tecomp.ArgumentError, match="missing"):
            f()
    assert inspect.getfullargspec(f).args == ["x", "scale", "a0"]


def test_a_partial_function_follows_changes_to_its_keywords():
    function = functools.partial(lambda scale, x, shift=0: x * scale + shift, 2)
    f, x = tecomp.jit(function), np.ones(3)
    assert f(x)[0] == f(x)[0] == 2
    function.keywords["shift"] = 5
    assert f(x)[0] == 7
