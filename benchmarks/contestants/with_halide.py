"""Halide under its Adams2019 autoscheduler, which is told the true sizes. Its subscripts go innermost first."""

import os
from pathlib import Path

import halide as hl

hl.load_plugin(str(next(Path(hl.__file__).parent.rglob("*autoschedule_adams2019.*"))))
_TYPES = {"float32": hl.Float(32), "float64": hl.Float(64), "int32": hl.Int(32)}
x, y, z, t = map(hl.Var, "xyzt")


def _stage(index, value):
    stage = hl.Func()
    stage[index] = value
    return stage


def _sum(index, term):
    total = hl.Func()
    total[index] += term
    return total[index]


def _extreme(index, combine, start, term):
    best = _stage(index, hl.f32(start))
    best[index] = combine(best[index], term)
    return best[index]


def _along_rows(image):
    return hl.RDom([(0, image.dim(0).extent())]).x


def matmul(a, b):
    r = _along_rows(a)
    return _stage((x, y), _sum((x, y), a[r, y] * b[x, r]))


def batched(a, b):
    r = _along_rows(a)
    return _stage((x, y, z), _sum((x, y, z), a[r, y, z] * b[x, r, z]))


def l1_distances(a, b):
    r = _along_rows(a)
    return _stage((x, y), _sum((x, y), hl.abs(a[r, y] - b[r, x])))


def min_plus(a, b):
    r = _along_rows(a)
    return _stage((x, y), _extreme((x, y), hl.min, 1e30, a[r, y] + b[x, r]))


def convolution(images, filters):
    r = hl.RDom([(0, 3), (0, 3), (0, images.dim(2).extent())])
    padded = hl.BoundaryConditions.constant_exterior(images, 0)
    term = padded[x + r.x - 1, y + r.y - 1, r.z, t] * filters[r.x, r.y, r.z, z]
    return _stage((x, y, z, t), _sum((x, y, z, t), term))


def transpose(a):
    return _stage((x, y), a[y, x])


def strided_slice(a):
    return _stage((x, y), a[1 + 2 * x, 1 + 2 * y])


def stencil(a):
    cross = a[x + 1, y] + a[x, y + 1] + a[x + 1, y + 1] + a[x + 2, y + 1] + a[x + 1, y + 2]
    return _stage((x, y), cross * hl.f32(0.2))


def softmax(a):
    r = _along_rows(a)
    weights = _stage((x, y), hl.exp(a[x, y] - _extreme(y, hl.max, -1e30, a[r, y])))
    return _stage((x, y), weights[x, y] / _sum(y, weights[r, y]))


_PIPELINES = {
    define.__name__: define
    for define in (matmul, batched, l1_distances, min_plus, convolution, transpose, strided_slice, stencil, softmax)
}


def _estimates(array):
    return [(0, size) for size in reversed(array.shape)]


def prepare(work, arrays, output):
    if work.kind not in _PIPELINES:
        return None
    images = [hl.ImageParam(_TYPES[work.dtype], array.ndim) for array in arrays]
    for image, array in zip(images, arrays, strict=True):
        image.set_estimates(_estimates(array))
    result = _PIPELINES[work.kind](*images)
    result.set_estimates(_estimates(output))
    pipeline, target = hl.Pipeline(result), hl.get_jit_target_from_environment()
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams("Adams2019", {"parallelism": str(os.cpu_count())}))
    kernel, buffers = pipeline.compile_to_callable(images, target), [hl.Buffer(array) for array in [*arrays, output]]

    def call():
        kernel(*buffers)
        return output

    return call
