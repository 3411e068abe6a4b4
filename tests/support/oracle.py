"""A slow NumPy evaluator of the tensor graph, which shares no code with the compiler.

    evaluate(C, {A: a, B: b}, {n: 3})        the values, or the error that a call must raise
    predict(C, {A: a, B: b}).check(lambda: kernel(a, b))     values within their freedoms, and refusals both ways

Tensors and variables are the user's wrappers or IR nodes. A formula is evaluated at all of its points at once; a
condition narrows the set of points and a reduction multiplies it, so only what a kernel may touch is touched.
"""

from dataclasses import dataclass

import numpy as np

from tecomp.errors import ArgumentError, BoundsError, ShapeError, deep_stack
from tecomp.ir import control, dtypes, graph
from tecomp.ir.expr import Call, Cast, Const, Read, Reduce, Reinterpret, Select, Var
from tests.support import oracle_values as values
from tests.support.oracle_values import Value, exact

POINTS_AT_ONCE = 1 << 12  # of one stage with a reduction, whose points multiply; trades memory for Python time
_UNBOUNDED = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs}
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


@dataclass
class Prediction:
    """What a call must do. It may raise any of `errors`, and must if `refused`.

    A fault that `data_decides` is found inside the kernel, which may have written to the outputs by then.
    """

    outputs: list
    refused: bool
    errors: tuple
    reason: str
    data_decides: bool

    def check(self, call):
        """Run `call`, which returns the outputs, and assert that it does as predicted. Returns its error, if any."""
        try:
            results = call()
        except (ArgumentError, BoundsError, ShapeError) as error:
            assert isinstance(error, self.errors), f"expected {self.reason or 'a result'}, but got {error!r}"
            return error
        assert not self.refused, f"the call was accepted, but there is {self.reason}"
        self.compare(results)
        return None

    def compare(self, results):
        results = results if isinstance(results, list | tuple) else [results]
        for number, (got, (wanted, slack)) in enumerate(zip(map(np.asarray, results), self.outputs, strict=True)):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (
                f"output {number} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            )
            with np.errstate(all="ignore"):
                wrong = values.distance(got, wanted) > slack
                if values.is_inexact(wanted) and wanted.dtype.kind != "c":
                    wrong |= (slack == 0) & (wanted == 0) & (np.signbit(got) != np.signbit(wanted))
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                raise AssertionError(
                    f"output {number} is wrong ({wrong.sum()} elements of {wanted.shape}): at {at} it is {got[at]!r}, "
                    f"not {wanted[at]!r} within {slack[at]:.3g}"
                )


class _Refusal(Exception):
    """The shapes are such that evaluation cannot go on."""


class _Points:
    """A set of points at which expressions are evaluated: those of `parent` picked by `index`, with more variables."""

    def __init__(self, count, bound, parent=None, index=None, by_data=False):
        self.count, self.parent, self.index = count, parent, index
        self.bound, self.known = bound, {}
        self.by_data = by_data or (parent is not None and parent.by_data)  # data decided that they are evaluated
        self.spoiled = np.zeros(count, bool) if parent is None else None

    def select(self, index, bound=None, by_data=False):
        return _Points(len(index), bound or {}, self, index, by_data)

    def find(self, key):
        """A value that is already computed here or further out."""
        node = key[0]
        if node in self.bound:
            return self.bound[node]
        if key not in self.known and self.parent is not None and node.free.isdisjoint(self.bound):
            outer = self.parent.find(key)
            if outer is not None:
                self.known[key] = outer.take(self.index)
        return self.known.get(key)

    def spoil(self, which):
        """Mark the stage's elements that these points belong to as depending on a bad index from data."""
        if self.parent is None:
            self.spoiled[which] = True
        else:
            self.parent.spoil(self.index[which])


class _Run:
    def __init__(self, variables):
        self.variables = variables
        self.tensors, self.spoiled = {}, {}
        self.steps = {}  # how many steps of each scan's state may be read
        self.faults, self.refused, self.data_decides = {}, False, False
        self.ambiguous = False  # rounding decides which elements are read

    def fault(self, error, reason, certain=True):
        self.faults.setdefault(error, reason)
        self.refused |= certain
        self.data_decides |= not certain

    def fault_at(self, points, bad, node, errors, reason):
        if bad.any():
            by_data = points.by_data or not all(arg.pure for arg in node.args)
            points.spoil(bad)
            for error in errors:
                self.fault(error, reason, certain=not by_data)

    def stop(self, error, reason):
        self.fault(error, reason)
        raise _Refusal

    def scalar(self, node, as_index=True):
        return self.value(node, _Points(1, {}), as_index).data[0].item()

    def shape(self, sizes, name):
        shape = tuple(map(self.scalar, sizes))
        if any(size < 0 for size in shape):
            self.stop(ShapeError, f"a negative size in {name}{shape}")
        return shape

    def value(self, node, points, as_index=False):
        key = (node, as_index and node.dtype == "int64" and isinstance(node, Call | Select))
        found = points.find(key)
        if found is None:
            found = points.known[key] = self.compute(node, points, key[1])
        return found

    def compute(self, node, points, as_index):
        match node:
            case Var() if node not in self.variables:
                self.stop(ShapeError, f"no value for {node.name}")
            case Var() | Const():
                number = node.value if isinstance(node, Const) else self.variables[node]
                return exact(np.full(points.count, number, dtypes.to_numpy(node.dtype)))
            case Cast():
                return values.cast(self.value(node.args[0], points), node.dtype)
            case Reinterpret():
                data, slack = self.value(node.args[0], points)
                return Value(data.view(dtypes.to_numpy(node.dtype)), np.where(slack > 0, np.inf, 0))
            case Call():
                operands = [self.value(arg, points, as_index) for arg in node.args]
                result = values.apply(node.op, operands)
                if as_index:
                    self.check_index_arithmetic(node, points, [operand.data for operand in operands], result.data)
                return result
            case Select():
                return self.select(node, points, as_index)
            case Read():
                return self.read(node, points)
            case Reduce():
                return self.reduce(node, points)[node.index]
        raise TypeError(f"{type(node).__name__} has no place in a tensor graph")

    def check_index_arithmetic(self, node, points, operands, result):
        if node.op in _DIVISIONS:
            self.fault_at(points, operands[1] == 0, node, [ShapeError], "a zero divisor in an index")
            overflow = (operands[0] == -(2**63)) & (operands[1] == -1) & node.op.endswith("div")
        elif node.op in _UNBOUNDED:
            overflow = np.abs(_UNBOUNDED[node.op](*map(values.wide, operands)) - result) > 2.0**62
        else:
            return
        self.fault_at(points, overflow, node, [ShapeError, BoundsError], "an overflow in an index")

    def select(self, node, points, as_index):
        test, then, otherwise = node.args
        condition = self.value(test, points)
        if then.pure and otherwise.pure and not as_index:
            return values.choose(condition, self.value(then, points), self.value(otherwise, points))
        result = values.zeros(points.count, node.dtype)
        for arm, taken in ((then, condition.data), (otherwise, ~condition.data)):
            index = np.flatnonzero(taken)
            result.put(index, self.value(arm, points.select(index, by_data=not test.pure), as_index))
        result.slack[condition.slack > 0] = np.inf
        self.ambiguous |= condition.slack.any()
        return result

    def locate(self, subscripts, shape, points, name):
        """The flat position that each point addresses, whether it is inside `shape`, and whether it is in doubt."""
        flat, inside, doubt = np.zeros(points.count, "int64"), np.ones(points.count, bool), np.zeros(points.count)
        for axis, (subscript, size) in enumerate(zip(subscripts, shape, strict=True)):
            data, slack = self.value(subscript, points, as_index=True)
            bad = (data < 0) | (data >= size)
            if bad.any():
                points.spoil(bad)
                reason = f"an access to {name}{shape} at {data[bad][0]} on axis {axis}"
                self.fault(BoundsError, reason, certain=subscript.pure and not points.by_data)
            flat, inside, doubt = flat * size + data, inside & ~bad, doubt + slack
        self.ambiguous |= doubt.any()
        return flat, inside, doubt > 0

    def read(self, node, points):
        stored = self.tensors[node.tensor]
        shape = stored.data.shape
        if node.tensor in self.steps:
            shape = (self.steps[node.tensor], *shape[1:])
        flat, inside, doubt = self.locate(node.args, shape, points, node.tensor.name)
        result, index = values.zeros(points.count, node.dtype), np.flatnonzero(inside)
        result.put(index, Value(stored.data.ravel(), stored.slack.ravel()).take(flat[index]))
        result.slack[doubt] = np.inf
        points.spoil(index[self.spoiled[node.tensor].ravel()[flat[index]]])
        return result

    def expand(self, node, points):
        """The points of a reduction's terms, the outer point that each belongs to, and the outer points in doubt."""
        owner, doubt = np.arange(points.count), np.zeros(points.count, bool)
        for var, start, stop in node.ranges:
            low, high = self.value(start, points, as_index=True), self.value(stop, points, as_index=True)
            doubt[owner[low.slack + high.slack > 0]] = True
            counts = np.maximum(high.data - low.data, 0)
            index = np.repeat(np.arange(points.count), counts)
            position = np.arange(len(index)) + (low.data - np.cumsum(counts) + counts)[index]
            points, owner = points.select(index, {var: exact(position)}, not (start.pure and stop.pure)), owner[index]
        if not (isinstance(node.where, Const) and node.where.value):
            kept = self.value(node.where, points)
            doubt[owner[kept.slack > 0]] = True
            index = np.flatnonzero(kept.data)
            points, owner = points.select(index, by_data=not node.where.pure), owner[index]
        self.ambiguous |= doubt.any()
        return points, owner, doubt

    def reduce(self, node, points):
        if not points.count:
            return [values.zeros(0, source.dtype) for source in node.sources]
        inner, owner, doubt = self.expand(node, points)
        # Each segment holds the starting value, then the terms.
        counts = np.bincount(owner, minlength=points.count)
        starts, places = np.cumsum(counts + 1) - counts - 1, np.arange(len(owner)) + owner + 1
        columns = []
        for source, first in zip(node.sources, node.init or node.reducer.identities, strict=True):
            columns.append(values.zeros(points.count + inner.count, source.dtype))
            columns[-1].put(starts, self.value(first, points))
            columns[-1].put(places, self.value(source, inner))
        kind = node.reducer.kind
        if kind == "custom":
            results = self.combine(node.reducer, columns, starts, counts, points)
        elif kind.startswith("arg"):
            results = values.first_extreme(kind[3:], *columns, starts)
        else:
            results = [values.fold(kind, columns[0], starts)]
        for result in results:
            result.slack[doubt] = np.inf
        return results

    def combine(self, reducer, columns, starts, counts, points):
        results = [column.take(starts) for column in columns]
        for step in range(1, counts.max() + 1):
            index = np.flatnonzero(counts >= step)
            operands = [*(r.take(index) for r in results), *(c.take(starts[index] + step) for c in columns)]
            pairs = points.select(index, dict(zip(reducer.left + reducer.right, operands, strict=True)))
            for result, formula in zip(results, reducer.results, strict=True):
                result.put(index, self.value(formula, pairs))
        for result, column in zip(results, columns, strict=True):
            if values.is_inexact(result.data):
                rounding = counts * np.finfo(result.data.dtype).eps * np.abs(np.nan_to_num(result.data, posinf=0))
                result.slack[:] += values.reordering_slack(column.data, starts) + rounding
        return results

    def store(self, tensor, value, spoiled=None):
        self.tensors[tensor] = value
        self.spoiled[tensor] = np.zeros(value.data.shape, bool) if spoiled is None else spoiled

    def allocate(self, op):
        for tensor in op.outputs:
            self.store(tensor, values.zeros(self.shape(tensor.shape, tensor.name), tensor.dtype))

    def require(self, op):
        for condition, message, error in op.requires:
            if not self.scalar(condition, as_index=False):
                self.fault(ShapeError if error == "shape" else BoundsError, f"an unmet requirement {message}")

    def fill(self, op, start, stop):
        """Compute the elements of `op` at the flat positions [start, stop)."""
        shape = self.tensors[op.outputs[0]].data.shape
        chunk = POINTS_AT_ONCE if _has_reduction(op.bodies) else max(stop, 1)
        for first in range(start, stop, chunk):
            flat = np.arange(first, min(first + chunk, stop))
            points = _grid(op.axes, shape, flat)
            results = [self.value(body, points) for body in op.bodies]
            for tensor, result in zip(op.outputs, results, strict=True):
                stored = self.tensors[tensor]
                Value(stored.data.reshape(-1), stored.slack.reshape(-1)).put(flat, result)
                self.spoiled[tensor].reshape(-1)[flat] = points.spoiled

    def scatter(self, op):
        (tensor,), domain = op.outputs, self.shape(op.domain, op.name)
        shape = self.shape(tensor.shape, op.name)
        everywhere = _grid(op.axes, domain, np.arange(np.prod(domain, dtype=int)))
        kept = self.value(op.where, everywhere)
        points = everywhere.select(np.flatnonzero(kept.data), by_data=not op.where.pure)
        flat, inside, doubt = self.locate(op.indices, shape, points, op.name)
        terms, size = self.value(op.value, points).take(inside), int(np.prod(shape))
        if op.is_sum:
            total = _sum_at(flat[inside], terms, size)
        else:
            start = self.tensors[op.base] if op.base else values.zeros(shape, tensor.dtype)
            total = Value(start.data.flatten(), start.slack.flatten())
            _write_in_order(total, flat[inside], terms, op.combine)
        assert not op.distinct or doubt.any() or len(set(flat[inside])) == inside.sum(), "two points meet"
        if doubt.any() or kept.slack.any():
            total.slack[:] = np.inf
        spoiled = np.full(shape, everywhere.spoiled.any())
        if op.combine == "set":  # a value that is overwritten may never be computed
            spoiled = (self.spoiled[op.base] if op.base else np.zeros(shape, bool)).flatten()
            spoiled[flat[inside]] = everywhere.spoiled[points.index[inside]]
            spoiled = spoiled.reshape(shape) | (not inside.all())
        elif op.base:
            spoiled |= self.spoiled[op.base]
        self.store(tensor, Value(total.data.reshape(shape), total.slack.reshape(shape)), spoiled)

    def scan(self, op):
        self.allocate(op)
        for cell in op.cell:
            self.require(cell)
            self.allocate(cell)
        for output, state, init, update in zip(op.outputs, op.states, op.inits, op.updates, strict=True):
            whole, first = self.tensors[output].data.shape, self.tensors[init].data.shape
            if first[0] > whole[0] or first[1:] != whole[1:] or self.tensors[update].data.shape != whole:
                self.stop(ShapeError, f"a scan whose parts differ in shape from {whole}")
            self.tensors[output].put(slice(first[0]), self.tensors[init])
            self.spoiled[output][: first[0]] = self.spoiled[init]
            self.store(state, self.tensors[output], self.spoiled[output])
        for step in range(first[0], whole[0]):
            self.steps.update(dict.fromkeys(op.states, step))
            for cell in op.cell:
                shape = self.tensors[cell.outputs[0]].data.shape
                if step < shape[0]:
                    row = int(np.prod(shape[1:]))
                    self.fill(cell, step * row, (step + 1) * row)
            for output, update in zip(op.outputs, op.updates, strict=True):
                self.tensors[output].put(step, self.tensors[update].take(step))
                self.spoiled[output][step] = self.spoiled[update][step]

    def callback(self, op):
        (tensor,), inputs = op.outputs, [self.tensors[source] for source in op.inputs]
        result = np.array(op.function(*[value.data.copy() for value in inputs]), order="C")
        self.check_array(tensor, result)
        slack = np.full(result.shape, np.inf if any(value.slack.any() for value in inputs) else 0.0)
        spoiled = np.full(result.shape, any(self.spoiled[source].any() for source in op.inputs))
        self.store(tensor, Value(result, slack), spoiled)

    def region(self, op, number, given):
        """`given` and the result are pairs of a value and its spoiled elements."""
        region, self.data_decides = op.regions[number], True
        for parameter, pair in zip(region.parameters, given, strict=True):
            self.store(parameter, *pair)
        for inner in graph.operations(region.results):
            self.operation(inner)
        for result, output in zip(region.results, op.outputs, strict=True):
            if self.tensors[result].data.shape != self.shape(output.shape, output.name):
                self.stop(ShapeError, f"a region that gives {output.name} another shape")
        if self.refused:
            raise _Refusal
        return [(self.tensors[result], self.spoiled[result]) for result in region.results]

    def control(self, op):
        given, count, decisions = [(self.tensors[x], self.spoiled[x]) for x in op.arguments], len(op.outputs), []

        def decision(position):
            value, spoiled = given[position]
            if spoiled:
                self.stop(BoundsError, "a decision on a bad access")
            decisions.append(value)
            return value.data.item()

        if isinstance(op, control.Loop):
            for index in range(self.scalar(op.start), self.scalar(op.stop), op.step):
                self.variables[op.index] = index
                if op.flag is not None and not decision(op.flag):
                    break
                given[:count] = self.region(op, 0, given)
        elif isinstance(op, control.Branch):
            taken = self.scalar(op.condition, as_index=False) and (op.flag is None or decision(op.flag))
            given = self.region(op, 0 if taken else 1, given)
        else:
            self.variables[op.variable] = max(decision(0), 0) if op.variable.nonnegative else decision(0)
            given = self.region(op, 0, given)
        self.variables.pop(op.defines, None)
        doubt = any(value.slack.any() for value in decisions)
        self.ambiguous |= doubt
        for output, (value, spoiled) in zip(op.outputs, given, strict=False):
            self.store(output, Value(value.data, np.full(value.data.shape, np.inf)) if doubt else value, spoiled)

    def operation(self, op):
        self.require(op)
        match op:
            case graph.Placeholder() if op.outputs[0] not in self.tensors:
                raise KeyError(f"no array was given for {op.name}")
            case graph.Compute():
                self.allocate(op)
                self.fill(op, 0, self.tensors[op.outputs[0]].data.size)
            case graph.Scatter():
                self.scatter(op)
            case graph.Scan():
                self.scan(op)
            case control.Control():
                self.control(op)
            case graph.Callback():
                self.callback(op)
            case graph.OpCall():
                for output, result in zip(op.outputs, op.results, strict=True):
                    self.store(output, self.tensors[result], self.spoiled[result])

    def check_array(self, tensor, array):
        if array.dtype.name != tensor.dtype:
            self.stop(ArgumentError, f"a {array.dtype} array for {tensor.name}, which is {tensor.dtype}")
        if array.shape != self.shape(tensor.shape, tensor.name):
            self.stop(ShapeError, f"an array of shape {array.shape} for {tensor.name}")

    def bind(self, arrays):
        for tensor, array in arrays.items():
            if array.ndim != len(tensor.shape):
                self.stop(ShapeError, f"an array of rank {array.ndim} for {tensor.name}")
            for size, actual in zip(tensor.shape, array.shape, strict=True):
                if isinstance(size, Cast):
                    size = size.args[0]
                if isinstance(size, Var):
                    self.variables.setdefault(size, actual)
        for var, number in self.variables.items():
            if var.nonnegative and number < 0:
                self.fault(ArgumentError, f"a negative {var.name}")
                self.stop(ShapeError, f"a negative {var.name}")
        for tensor, array in arrays.items():
            self.check_array(tensor, array)
            self.store(tensor, exact(np.array(array, dtypes.to_numpy(tensor.dtype), order="C")))


def _sum_at(targets, terms, size):
    dtype = terms.data.dtype.name
    terms = values.cast(terms, "float32") if dtypes.is_half(dtype) else terms
    zeros = exact(np.zeros(size, terms.data.dtype))
    targets = np.concatenate([np.arange(size), targets])
    order = np.argsort(targets, kind="stable")
    column = Value(*map(np.concatenate, zip(zeros, terms, strict=True))).take(order)
    kind = "max" if dtype == "bool" else "sum"
    total = values.fold(kind, column, np.searchsorted(targets[order], np.arange(size))) if size else zeros
    return values.cast(total, dtype) if dtypes.is_half(dtype) else total


def _write_in_order(out, targets, terms, combine):
    """In rounds: the first write to each element, then the second, and so on."""
    dtype, order = out.data.dtype.name, np.argsort(targets, kind="stable")
    combine = {"add": "or", "mul": "and"}.get(combine, combine) if dtype == "bool" else combine
    turn = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    for points in np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1]):
        at, new = targets[points], terms.take(points)
        if combine != "set" and dtypes.is_half(dtype):
            operands = [values.cast(operand, "float32") for operand in (out.take(at), new)]
            new = values.cast(values.apply(combine, operands), dtype)
        elif combine != "set":
            new = values.apply(combine, [out.take(at), new])
        out.put(at, new)


def _grid(axes, shape, flat):
    coordinates = np.unravel_index(flat, shape) if shape and len(flat) else [flat] * len(shape)
    return _Points(len(flat), {axis: exact(c.astype("int64")) for axis, c in zip(axes, coordinates, strict=True)})


def _has_reduction(roots):
    seen, stack = set(roots), list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, Reduce):
            return True
        stack += [arg for arg in node.args if arg not in seen]
        seen.update(node.args)
    return False


def _node(thing):
    return getattr(thing, "node", thing)


def _pairs(mapping):
    return [(_node(key), value) for key, value in (mapping.items() if isinstance(mapping, dict) else mapping)]


def size_value(size, variables):
    """The number that a size comes to, negative or not."""
    with np.errstate(all="ignore"):
        return size if isinstance(size, int) else _Run(dict(_pairs(variables))).scalar(_node(size))


def predict(outputs, arrays=(), variables=()):
    """What a kernel for `outputs` must do on `arrays`. A variable that is not given must be some array's size."""
    outputs = [_node(output) for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    operations = graph.operations(outputs)
    hidden = {op.outputs[0]: op.array for op in operations if getattr(op, "array", None) is not None}
    run, results = _Run(dict(_pairs(variables))), []
    try:
        with deep_stack, np.errstate(all="ignore"):
            run.bind({tensor: np.asarray(array) for tensor, array in [*hidden.items(), *_pairs(arrays)]})
            for op in operations:
                run.operation(op)
        results = [run.tensors[output] for output in outputs]
        run.refused |= not run.ambiguous and any(run.spoiled[output].any() for output in outputs)
    except _Refusal:
        run.faults.setdefault(BoundsError, "perhaps a bad access in what was not evaluated")
    if run.ambiguous:
        run.fault(BoundsError, "perhaps a bad access that rounding decides", certain=False)
    reason = "; ".join(f"{text} ({error.__name__})" for error, text in run.faults.items())
    return Prediction(results, run.refused, tuple(run.faults), reason, run.data_decides)


def evaluate(outputs, arrays=(), variables=()):
    """The array of a tensor, or a list for a list. Raises the error with which a kernel must refuse the call."""
    prediction = predict(outputs, arrays, variables)
    if prediction.refused:
        raise prediction.errors[0](prediction.reason)
    results = [output.data for output in prediction.outputs]
    return results if isinstance(outputs, list | tuple) else results[0]
