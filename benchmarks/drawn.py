"""Workloads drawn at random, to find the shapes that no rule of the scheduler was fitted to."""

import dataclasses
import math
import random

from benchmarks.workloads import Workload, convolution

MOST_ELEMENTS = 4_000_000  # of any array
MOST_STEPS = 400_000_000  # of a contraction


class _Draw(random.Random):
    def size(self, most):
        """Spread evenly over the orders of magnitude, with powers of two as common as they are in practice."""
        exponent = self.uniform(0, math.log2(most))
        return 2 ** int(exponent) if self.random() < 0.25 else round(2**exponent)

    def sizes(self, count, most, product=MOST_ELEMENTS):
        while math.prod(sizes := tuple(self.size(most) for _ in range(count))) > product:
            pass
        return sizes

    def dtype(self, *others):
        return self.choice(["float32"] * 4 + ["float64", *others])

    def orders(self, count):
        return "".join(self.choice("CCCCF") for _ in range(count))

    def contraction(self):
        while True:
            b, m, k, n = self.size(200) if self.random() < 0.3 else 0, *self.sizes(3, 20_000, MOST_STEPS)
            if max(b, 1) * max(m * k, k * n, m * n) <= MOST_ELEMENTS and b * m * k * n <= MOST_STEPS:
                break
        if b:
            return Workload("batched", [(b, m, k), (b, k, n)], self.dtype())
        return Workload("matmul", [(m, k), (k, n)], self.dtype("int32"), self.orders(2))

    def convolution(self):
        window, stride = self.choice([1, 3, 3, 3, 5, 7]), self.choice([1, 1, 2])
        while True:
            batch, side, (channels, filters) = self.size(16), 3 + self.size(200), self.sizes(2, 512)
            groups = self.choice([1, 1, 1, math.gcd(channels, filters)])
            if (
                batch * side**2 * max(channels * window**2 // 4, channels * filters * window**2 // 100, filters)
                <= MOST_ELEMENTS
            ):
                shapes = (batch, channels, side, side), (filters, channels // groups, window, window)
                return convolution(*shapes, stride, window // 2, groups)

    def pool(self):
        side, size = 3 + self.size(200), self.choice([2, 3])
        shape = (*self.sizes(2, 256, MOST_ELEMENTS // side**2), side, side)
        options = {"size": size, "stride": self.choice([1, 2, size])}
        return Workload(self.choice(["max_pool", "average_pool"]), [shape], options=options)

    def along_rows(self, kind, *dtypes, **options):
        return Workload(kind, [self.sizes(2, 200_000)], self.dtype(*dtypes), self.orders(1), options)

    def reduction(self):
        kind = self.choice(["row_sums", "column_sums", "max", "argmax"])
        return self.along_rows(kind, **({"axis": self.choice([0, 1])} if kind == "argmax" else {}))

    def scan(self):
        return self.along_rows("cumsum", axis=self.choice([0, 1]))

    def normalization(self):
        return (
            self.along_rows("softmax", axis=self.choice([0, 1, 1]))
            if self.random() < 0.5
            else self.along_rows("layer_norm")
        )

    def permutation(self):
        rank = self.choice([2, 3, 4])
        order = tuple(self.sample(range(rank), rank))
        return Workload("permute", [self.sizes(rank, 3000)], self.dtype("int8"), options={"order": order})

    def broadcast(self):
        shape = self.sizes(self.choice([2, 3, 4]), 3000)
        other = tuple(self.choice([size, 1]) for size in shape)
        return Workload("add", [shape, other], self.dtype("int8"), self.orders(2))

    def pairwise(self):
        m, n, d = self.sizes(3, 2000, 5 * MOST_ELEMENTS)
        return Workload(self.choice(["l1_distances", "pairwise_tanh"]), [(m, d), (n, d)], self.dtype())

    def gradient(self):
        families = _Draw.contraction, _Draw.convolution, _Draw.pool, _Draw.scan, _Draw.normalization, _Draw.pairwise
        while "float" not in (work := self.choice(families)(self)).dtype:
            pass
        return dataclasses.replace(work, gradient=True)


_FAMILIES = (
    *(_Draw.contraction, _Draw.contraction, _Draw.convolution, _Draw.pool, _Draw.reduction),
    *(_Draw.scan, _Draw.normalization, _Draw.permutation, _Draw.broadcast, _Draw.pairwise, _Draw.gradient),
)


def drawn(seed, number):
    return _FAMILIES[number % len(_FAMILIES)](_Draw(f"{seed} {number}"))


def describe(work):
    shapes = ", ".join("x".join(map(str, shape)) for shape in work.shapes)
    options = [f"{name}={value}" for name, value in work.options.items()]
    kind = f"gradient of {work.kind}" if work.gradient else work.kind
    return " ".join([kind, shapes, work.dtype, *[work.orders] * ("F" in work.orders), *options])
