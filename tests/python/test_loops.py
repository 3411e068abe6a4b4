import numpy as np
import pytest

import tecomp
from tests.python.alike import alike, counted, defined, floats, trace_count


def test_a_loop_with_no_trips_leaves_its_variable():
    f = tecomp.jit(defined("i = -1\nfor i in range(n): pass\nreturn i", "n"))
    assert [f(4), f(0), f(7)] == [3, -1, 6]


def test_a_type_that_changes():
    f = tecomp.jit(defined("for _ in range(n): x = x * 0.5 + 1\nreturn x", "x, n"))
    results = [f(np.array([0, 4]), n) for n in (3, 0)]
    assert [(x.dtype, x.tolist()) for x in results] == [("float64", [1.75, 2.25]), ("int64", [0, 4])]


def test_a_hidden_dependence_is_sequential():
    f = defined("for i in range(1, len(a)): a[i] += b[i - 1]", "a, b")
    alike(f, (counted(40), counted(40)), lambda: (x := counted(40), x), lambda: ((x := counted(41))[1:], x[:-1]))


def test_swapped_names():
    f = defined("for _ in range(n):\n  u[1:] = v[:-1] + 1\n  u, v = v, u\nu[0] = 9\nreturn u", "u, v, n")
    assert trace_count(alike(f, *[(counted(5), -counted(5), n) for n in (1, 2, 5)])) == 1


SOURCES = {
    "a sum of rows": """
        out = np.zeros(len(x), x.dtype)
        for i in range(len(x)):
            s = 0
            for j in range(i):
                s += x[i, j]
            out[i] = s / 2
        return out""",
    "a triangular solve": """
        for i in range(x.shape[0]):
            x[i, -1] = (x[i, 0] - x[i, :i] @ x[:i, -1]) / x[i, i]""",
    "rows, enumerated and zipped": """
        for k, (a, b) in enumerate(zip(x, reversed(x[0])), 3):
            a *= k
            a[0] = b""",
    "steps": """
        for i in range(len(x) - 1, -1, -2):
            for j in range(0, x.shape[1], i + 1):
                x[i, j] = i - j""",
    "a state that is rebound": """
        y, t = x, 0.0
        for _ in range(len(x)):
            y, t = y * 0.5 + t, t + 0.25
        y[0] = t
        return y""",
    "a state that is written and rebound": """
        y = x[0]
        for i in range(1, len(x)):
            y[0] = i
            y = y + x[i]
        return y""",
    "a number that becomes an array": """
        total = 0
        for row in x:
            total = total + row
        return total""",
    "a constant array that is written": """
        counts, table = np.zeros(3), np.arange(3.0)
        for i in range(len(x)):
            table += 1
            counts[i % 3] += table[1]
        return counts, table""",
    "items of containers": """
        state, params = {"t": 0, "y": x[0]}, [x[0], x[1]]
        for i in range(len(x)):
            state["t"] += 1
            state["y"] = state["y"] + x[i]
            params = [p * 0.5 + 1 for p in params]
        return state, params""",
    "break, continue and else": """
        found = -1
        for i in range(len(x)):
            if x[i, 0] < 3:
                continue
            if x[i, 0] > 20:
                found = i
                break
            x[i] = 0
        else:
            found = 99
        return found""",
    "a return from two loops": """
        for i in range(len(x)):
            for j in range(x.shape[1]):
                if x[i, j] > 18:
                    return i, j
                x[i, j] = 0
        return None""",
    "a tolerance": """
        error, steps = 1, 0
        while error > 1e-3:
            x *= 0.5
            error = abs(x).max()
            steps += 1
        return steps""",
    "while True": """
        n, steps = int(x[-1, -1]), 0
        while True:
            if n == 1:
                return steps
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1""",
    "an insertion sort": """
        a = x[::-1, 0]
        for i in range(1, len(a)):
            key, j = a[i], i - 1
            while j >= 0 and a[j] > key:
                a[j + 1] = a[j]
                j -= 1
            a[j + 1] = key""",
    "bounds from data": """
        out = np.zeros(len(x))
        for i in range(len(x)):
            lo, hi = int(x[i, 0]) % 3, int(x[i, 1])
            out[i] = x[i, lo:hi].sum()
            for k in range(lo, hi):
                out[i] += k
        return out""",
    "the best so far": """
        best, at = None, None
        for i in range(len(x)):
            if best is None or x[i, 1] % 5 > best:
                best, at = x[i, 1] % 5, i
        return best, at""",
    "a variable that is set inside": """
        for i in range(len(x)):
            if x[i, 0] > 0:
                last = x[i] * 2
        return last""",
    "a long constant loop": """
        for step in range(5000):
            x[0] += step % 2""",
    "a count": """
        for k in itertools.count(1):
            if k * k > x.sum():
                break
        return k""",
    "a closure": """
        total = 0.0
        def add(value):
            nonlocal total
            total += value
        for row in x:
            add(float(row[0]))
        return total""",
    "products of ranges": """
        for i, j in np.ndindex(x.shape):
            x[i, j] += x[i - 1, j] if j in range(1, 9, 2) else i
        for i, j in itertools.product(range(1, len(x)), range(2)):
            x[i, j] -= x[i - 1, -1]""",
    "complex numbers": """
        z, c = 0j, complex(x[-1, -1] / 50, 0.3)
        for i in range(50):
            z = z * z + c
            if abs(z) > 2:
                break
        return i, z""",
    "Python's functions": "return sum(x), max(x[0]), min(x[:, 0]), any(x[0] > 5), all(x[0])",
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_one_trace_serves_every_length(source):
    assert trace_count(alike(defined(source), (counted(4, 4),), (counted(6, 7),))) == 1


@pytest.mark.parametrize(
    "source",
    [
        "layers = [x * k for k in range(12)]\nfor i in range(12): x = x + layers[i]\nreturn x",
        "parts = []\nfor i in range(len(x)): parts.append(x[i] * 2)\nreturn np.stack(parts)",
        "table = np.zeros(20)\nfor i in range(20): table[i] = math.gamma(i + 1)\nreturn x * table[3]",
        "n = 0\nfor i in range(20): n += i % 2\nreturn x.sum(n - 10)",
        "stack = [1, 2, 3]\nwhile stack: x = x * stack.pop()\nreturn x",
        "while len(x) > 1: x = x[1:] + x[:-1]\nreturn x",
        "for k in (3, 9, 50):\n  if x.sum() < k: break\n  x *= 0.5\nreturn k",
    ],
)
def test_a_loop_that_cannot_be_recorded_is_unrolled(source):
    alike(defined(source), (counted(3),), (counted(4),))


def test_a_loop_that_can_be_neither_says_why():
    f = tecomp.jit(defined("parts = []\nfor i in range(len(x)):\n  parts.append(x[i])\nreturn parts"))
    with pytest.raises(tecomp.DefinitionError, match=r":3: .*list.*out\[i\] = value"):
        f(counted(1000))


def test_what_an_abandoned_trace_drew_is_not_drawn_again():
    f = defined("x = x + rng.random()\nfor i in range(12): x = x * [1, 2][i % 2]\nreturn x", "x, rng")
    mine, theirs = np.random.default_rng(0), np.random.default_rng(0)
    assert np.allclose(tecomp.jit(f)(counted(2), mine), f(counted(2), theirs))
    assert mine.random() == theirs.random()


def test_an_object_is_updated_by_a_loop():
    class Particle:
        def __init__(self):
            self.position, self.time = floats(1, 2), 0.0

        def run(self, n):
            for _ in range(n):
                self.position = self.position * 0.5 + self.time
                self.time += 0.5

    plain, traced = Particle(), Particle()
    run = tecomp.jit(traced.run)
    for n in (3, 0, 5, 2):
        plain.run(n), run(n)
        assert (traced.position.tolist(), traced.time) == (plain.position.tolist(), plain.time)


def test_an_index_out_of_range_is_a_bounds_error():
    f = tecomp.jit(defined("for i in range(n): x[i + 1] = x[i]", "x, n"))
    f(counted(5), 4)
    with pytest.raises(tecomp.BoundsError):
        f(counted(5), 5)


@pytest.mark.parametrize(
    "source",
    [
        "x[n]",
        "x[x.astype(int) + n - 5]",
        "for i in range(n + 1): y = x[i] * 2",
        "for i in range(n + 1):\n  if x[i] < 0: pass",
        "if x[0] > 0: y = x[int(x[0]) + n - 1]",
    ],
)
def test_an_error_in_work_that_nothing_uses_is_still_raised(source):
    f = tecomp.jit(defined(source, "x, n"))
    assert f(counted(5), 4) is None
    with pytest.raises(tecomp.BoundsError):
        f(counted(5), 5)


def test_a_body_whose_sizes_can_never_agree_is_a_shape_error():
    out = np.zeros(3)

    def f(b):
        for _ in range(12):
            np.add(b, 2.0, out=out)
            b[1:-1] = b[2:]

    with pytest.raises(tecomp.ShapeError):
        tecomp.jit(f)(np.ones((4, 9), bool))


def test_an_error_ends_a_loop():
    f = tecomp.jit(defined("while True:\n  x *= 2\n  if x[0] > 9: raise ValueError('diverged')\n  if x[0] < 0: break"))
    f(floats(-1, 2))
    with pytest.raises(ValueError, match="diverged"):
        f(floats(1, 2))


def test_a_python_integer_never_wraps():
    f = defined("p = 1\nfor i in range(1, n): p *= i\nreturn p", "n")
    with pytest.raises(OverflowError):
        alike(f, (21,))(22)


def bumps_and_then_broadcasts(a, c, k):
    for _ in range(k):
        c += 0.5
    found = 0
    for _ in range(k):
        if (a <= c[::2]).any():
            found += 1
    return found


@pytest.mark.parametrize("lengths", [(2,), (6, 2, 6)])
def test_a_size_that_turns_out_to_be_one_in_a_loop_repeats_no_write(lengths):
    compiled = tecomp.jit(bumps_and_then_broadcasts)
    for length in lengths:
        c = np.ones(length)
        assert compiled(np.ones(3), c, 2) == 2
        assert c.tolist() == [2] * length


def test_a_variable_whose_rank_keeps_growing_is_unrolled():
    def spreading(s):
        for _ in s:
            s = s + np.expand_dims(s, 1)
        return s

    np.testing.assert_array_equal(tecomp.jit(spreading)(np.arange(3.0)), spreading(np.arange(3.0)))
