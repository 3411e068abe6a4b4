"""Random programs of several stages, as Python source that ends in calls checked against the oracle.

Each kind of stage is one that the automatic scheduler treats in its own way, with random formulas in every slot.
"""

import math
from types import SimpleNamespace

from tests.fuzz.formulas import SIZES, Axis, Formulas, Tensor, kind_of, listing
from tests.support.targets import TARGETS

HEADER = """\
from tecomp import te
from tecomp.ops.scatter import scatter
from tests.support.targets import TARGETS
from tests.support.trial import Trial

m, n, k, p = te.var("m"), te.var("n"), te.var("k"), te.size_var("p")
shift, step, scale = te.var("shift"), te.var("step"), te.var("scale", "float32")"""

# Sizes around the widths of vectors and register tiles, and then around cache blocks and the start of threading.
SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9)
MEDIUM = (11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 67, 97)
LARGE = (127, 128, 129, 193, 255, 256, 257, 385, 513, 769, 1025, 2049, 4099, 20011, 70001, 300007)
# Points that the oracle evaluates for one call, and how often each is allowed.
BUDGETS = {3_000: 5, 60_000: 6, 500_000: 3, 3_000_000: 1}
_SIZE_FUNCTIONS = SimpleNamespace(
    max=max, min=min, if_then_else=lambda test, then, otherwise: then if test else otherwise
)


def _is_below(size, least):
    """Whether `size` is a constant under `least`, which the definition itself may then refuse."""
    try:
        return eval(size, {"te": _SIZE_FUNCTIONS}) < least
    except NameError:
        return False


class Program(Formulas):
    def __init__(self, seed):
        super().__init__(seed)
        self.lines.append(HEADER)
        self.stages = []
        kinds = {
            self.map: 6, self.reduction: 5, self.contraction: 6, self.row_chain: 3, self.window: 3, self.movement: 3,
            self.ragged: 1, self.several_outputs: 1, self.scan: 1, self.scatter: 1, self.write: 3,
        }  # fmt: skip
        for _ in range(self.pick({1: 8, 2: 8, 3: 5, 4: 2, 6: 1})):
            self.pick(kinds)()
        others = [stage for stage in self.stages[:-1] if self.chance(0.1)]
        self.outputs = [*others, self.stages[-1]]

    def axes(self, shape):
        return [Axis(name, extent) for name, extent in zip("ijuvwxyz", shape, strict=False)]

    def function(self, axes, body):
        return f"lambda {', '.join(axis.name for axis in axes)}: {body}".replace("lambda :", "lambda:")

    def define(self, shape, dtypes, call, public=True, form='te.{call}, name="{name}")'):
        """Add the line that makes a stage's tensors. Later formulas may read them if they are `public`."""
        tensors = [Tensor(self.name("T"), tuple(shape), dtype) for dtype in dtypes]
        self.lines.append(
            f"{', '.join(tensor.name for tensor in tensors)} = {form.format(call=call, name=tensors[0].name)}"
        )
        self.domains.append(shape)
        if public:
            self.tensors += tensors
            self.stages += tensors
        return tensors[0]

    def compute(self, axes, body, *dtypes, public=True):
        shape = [axis.extent for axis in axes]
        call = f"compute({listing(shape)}, {self.function(axes, body)}"
        if self.chance(self.risk / 2):
            call += f", requires=[{self.pick(['m <= n', 'k % 2 == 0', 'p > 1', 'shift != 1'])}]"
        return self.define(shape, dtypes, call, public)

    def source(self, least=0, most=4):
        """The tensor that a stage starts from: most often the last stage, so that stages form chains."""
        if self.stages and least <= len(self.stages[-1].shape) <= most and self.chance(0.9):
            return self.stages[-1]
        shape = self.shape()
        while not least <= len(shape) <= most:
            shape = self.shape()
        return self.input(shape, self.usual_dtype())

    def own(self, tensor, axes, dtype=None):
        return self.cast(tensor.at([axis.name for axis in axes]), tensor.dtype, dtype or tensor.dtype)

    def depth(self):
        return self.pick({0: 6, 1: 3, 2: 1})

    def map(self):
        source, dtype = self.source(), self.usual_dtype()
        axes = self.axes(source.shape if self.chance(0.8) else self.shape())
        core = self.cast(self.read(source, axes), source.dtype, dtype)
        self.compute(axes, self.around(core, axes, dtype, self.pick([1, 1, 2, 3])), dtype)

    def reduction(self):
        source, dtype = self.source(1), self.usual_dtype()
        axes = self.axes(source.shape)
        places = sorted(self.shuffled(range(len(axes)))[: self.pick({1: 6, 2: 2, 4: 1})])
        for place in places:
            axes[place] = self.reduce_axis(axes[place].extent)
        reduced = [axes[place] for place in places]
        kept = [axis for axis in axes if axis not in reduced]
        term = self.around(self.own(source, axes, dtype), axes, dtype, self.depth())
        total = self.reduce(term, kept, self.shuffled(reduced), dtype)
        self.compute(kept, self.around(total, kept, dtype, self.depth()), dtype)

    def combine(self, a, b, scope, axes, dtype):
        """The reduction of a contraction or a convolution."""
        term, reducer = self.pick({
            ("{} * {}", "te.sum"): 12,
            ("te.abs({} - {})", "te.sum"): kind_of(dtype) in ("float", "integer"),
            ("({} - {}) ** 2", "te.sum"): dtype != "bool",
            ("{} + {}", self.pick(["te.min", "te.max"])): 3 * (kind_of(dtype) != "complex"),
            ("te.exp({} * {})", "te.sum"): kind_of(dtype) == "float",
            ("{} * {}", None): 2,
        })  # fmt: skip
        return self.reduce(term.format(*self.shuffled([a, b])), scope, axes, dtype, reducer)

    def contraction(self):
        source, dtype = self.source(1), self.usual_dtype()
        left = self.axes(source.shape)
        places = self.shuffled(range(len(left)))[: self.pick([1, 1, 2])] if self.chance(0.3) else [len(left) - 1]
        for place in places:
            left[place] = self.reduce_axis(left[place].extent)
        reduced = [left[place] for place in places]
        rows = [axis for axis in left if axis not in reduced]
        columns = [Axis(name, self.size()) for name in "cd"[: self.pick({1: 12, 0: 2, 2: len(rows) < 3})]]
        right = [*(axis for axis in rows[:-1] if self.chance(0.6)), *reduced, *columns]
        a = self.around(self.own(source, left, dtype), left, dtype, self.chance(0.2))
        b = self.around(self.read_new(right, dtype), right, dtype, self.chance(0.2))
        axes = self.shuffled(rows + columns) if self.chance(0.15) else rows + columns
        self.compute(axes, self.around(self.combine(a, b, axes, reduced, dtype), axes, dtype, self.depth()), dtype)

    def row_chain(self):
        """Like softmax or layer norm: reduce each row, combine the row with the result, and again."""
        source = self.source(1)
        axes, dtype = self.axes(source.shape), source.dtype
        place = len(axes) - 1 if self.chance(0.8) else self.random.randrange(len(axes))
        kept = axes[:place] + axes[place + 1 :]
        for _ in range(self.pick([1, 2, 2, 3])):
            r, known = self.reduce_axis(axes[place].extent), len(self.domains)
            along = [*axes[:place], r, *axes[place + 1 :]]
            term = self.around(self.own(source, along), along, dtype, self.chance(0.3))
            total = self.reduce(term, kept, [r], dtype)
            if self.chance(0.8):
                total = self.own(self.compute(kept, total, dtype), kept)
            else:  # the oracle repeats the whole reduction, with any inside it, for each element of the row
                self.domains += [[*domain, r.extent] for domain in self.domains[known:]]
            forms = {"float": ["te.exp({} - {})", "({} / {})", "({} - {})"], "bool": ["({} ^ {})"]}
            body = self.pick(forms.get(kind_of(dtype), ["({} - {})", "({} * {})"])).format(
                self.own(source, axes), total
            )
            source = self.compute(axes, self.around(body, axes, dtype, self.depth()), dtype)

    def pad(self, source, places, width):
        axes, subscripts, guards = self.axes(source.shape), [], []
        for place, (i, size) in enumerate(list(axes)):
            subscripts.append(f"{i} - {width}" if place in places else i)
            if place in places:
                axes[place] = Axis(i, f"({size} + {2 * width})")
                guards += [
                    (f"{i} >= {width}", f"{i} < {width}"),
                    (f"{i} < {size} + {width}", f"{i} - {width} >= {size}"),
                ]
        return self.compute(axes, self.guard(guards, source.at(subscripts), self.literal(source.dtype)), source.dtype)

    def window(self):
        """A stencil, a pooling or a convolution along the last axes, with padding, stride and dilation."""
        source, dtype = self.source(1), self.usual_dtype()
        rank = len(source.shape)
        places = range(max(rank - self.pick([1, 2, 2]), 0), rank)
        width, stride, dilation = self.pick([1, 2, 3, 3, 3, 5]), self.pick([1, 1, 1, 2, 3]), self.pick([1, 1, 1, 2])
        reach = (width - 1) * dilation + 1
        if self.chance(0.6):
            source = self.pad(source, places, max(reach // 2, 1))
        axes = self.axes(source.shape)
        for place in places:
            size = f"(({source.shape[place]} - {reach}) // {stride} + 1)"
            risky = self.chance(self.risk * 3) and not _is_below(size, 0)
            axes[place] = axes[place]._replace(extent=size if risky else f"te.max({size}, 0)")

        def tap(leading, offsets):
            moved = [f"{stride} * {axes[at].name} + {dilation} * {by}" for at, by in zip(places, offsets, strict=True)]
            subscripts = [*(axis.name for axis in leading), *(text.replace("1 * ", "") for text in moved)]
            return self.cast(source.at(subscripts), source.dtype, dtype)

        leading, form = axes[: places[0]], self.pick(["stencil", "pool", "depthwise", "convolution", "convolution"])
        if form == "stencil":
            taps = [tap(leading, [self.random.randrange(width) for _ in places]) for _ in range(self.pick([2, 3, 5]))]
            body = f"({' + '.join(taps)})"
        else:
            window = [self.reduce_axis(str(width)) for _ in places]
            offsets, filters = [axis.name for axis in window], leading[-1:]
            if form == "convolution" and leading:
                window.insert(0, self.reduce_axis(leading[-1].extent))
                filters = [Axis("c", self.size())]
                axes[len(leading) - 1], leading[-1] = filters[0], window[0]
            if form == "pool":
                body = self.reduce(tap(leading, offsets), axes, window, dtype)
            else:
                body = self.combine(tap(leading, offsets), self.read_new(filters + window, dtype), axes, window, dtype)
        self.compute(axes, self.around(body, axes, dtype, self.depth()), dtype)

    def movement(self):
        """A permutation, a reshape, a slice or a concatenation."""
        source = self.source(1)
        axes = self.axes(source.shape)
        subscripts, at = [axis.name for axis in axes], self.random.randrange(len(axes))
        (i, a), (j, b), c, guards = axes[at], axes[at - 1], self.pick([2, 2, 3, 4, 8]), []
        match self.pick(
            {"permute": 4, "merge": 2 * (at > 0), "swap": at > 0, "split": 2, "slice": 3, "step": 1, "join": 1}
        ):
            case "permute":
                axes = self.shuffled(axes)
            case "merge":
                axes[at - 1 : at + 1], subscripts[at - 1 : at + 1] = (
                    [Axis(i, f"({b} * {a})")],
                    [f"{i} // {a}", f"{i} % {a}"],
                )
            case "swap":
                flat = f"({j} * {b} + {i})"
                axes[at - 1 : at + 1], subscripts[at - 1 : at + 1] = (
                    [Axis(j, a), Axis(i, b)],
                    [f"{flat} // {a}", f"{flat} % {a}"],
                )
            case "split":
                axes[at : at + 1], subscripts[at] = [Axis(i, f"({a} // {c})"), Axis("c", str(c))], f"{i} * {c} + c"
            case "slice":
                axes[at] = Axis(i, f"({a} // {c})")
                subscripts[at] = self.pick([f"{c} * {i}", f"{c} * {i} + 1", f"{a} - 1 - {c} * {i}"])
            case "step":
                axes[at], subscripts[at] = Axis(i, f"(({a} - shift) // step)"), f"{i} * step + shift"
            case "join":
                axes[at], guards = Axis(i, f"({a} + {self.size()})"), [(f"{i} < {a}", f"{i} >= {a}")]
        otherwise = self.element(axes, source.dtype) if guards else None
        self.compute(axes, self.guard(guards, source.at(subscripts), otherwise), source.dtype)

    def ragged(self):
        """A reduction whose bounds depend on the output's index, or on data."""
        source, dtype = self.source(1), self.usual_dtype()
        axes, size = self.axes(source.shape), source.shape[-1]
        i = axes[-1].name
        bounds = [("0", f"{i} + 1"), (i, size), (f"te.max({i} - 2, 0)", f"te.min({i} + 3, {size})"), ("1", size)]
        if self.chance(0.4):
            bounds = [[self.index_from_data(axes, f"({size} + 1)") for _ in range(2)]]
        low, high = self.pick(bounds)
        along = [*axes[:-1], Axis("r", size)]
        term = self.around(self.own(source, along, dtype), along, dtype, self.depth())
        total = self.reduce(term, axes, along[-1:], dtype)
        self.compute(axes, f"(lambda r: {total})(te.reduce_axis(({low}, {high})))", dtype)

    def several_outputs(self):
        source = self.source(1)
        axes, dtypes = self.axes(source.shape), [self.usual_dtype(), self.any_dtype()]
        if self.chance(0.5):
            bodies = [self.around(self.own(source, axes, dtype), axes, dtype, 1) for dtype in dtypes]
            self.compute(axes, listing(bodies), *dtypes)
            return
        axes[-1], dtypes, reducer = self.reduce_axis(axes[-1].extent), ["int32", "int64"], self.name("both")
        self.domains.append(source.shape)
        self.lines.append(
            f"{reducer} = te.comm_reducer(lambda x, y: (x[0] + y[0], te.maximum(x[1], y[1])), "
            "lambda a, b: (te.const(0, a), te.min_value(b)))"
        )
        terms = [self.around(self.own(source, axes, dtype), axes, dtype, self.depth()) for dtype in dtypes]
        self.compute(axes[:-1], f"{reducer}({listing(terms)}, axis={axes[-1].name})", *dtypes)

    def scan(self):
        source, dtype = self.source(1, 3), self.usual_dtype()
        if _is_below(source.shape[0], 2):
            source = self.input([self.pick(SIZES), *source.shape[1:]], dtype)
        axes, back = self.axes(source.shape), self.pick([1, 1, 2])
        state, rest = self.placeholder(source.shape, dtype, "S"), axes[1:]
        # The oracle takes the steps one at a time, at the price of some hundred points each.
        self.domains.append([source.shape[0], "300"])
        init = self.compute([Axis("i", str(back)), *rest], self.value(rest, dtype, 0), dtype, public=False)
        earlier = [Axis(f"i - {self.pick([1, back])}", axes[0].extent), *rest]
        if rest and self.chance(0.4):
            earlier[-1] = self.reduce_axis(rest[-1].extent)
            weight = self.read_new([earlier[-1], rest[-1]], dtype)
            carried = self.combine(self.own(state, earlier), weight, axes, earlier[-1:], dtype)
        else:
            carried = self.own(state, earlier)
        if self.chance(0.3):
            carried = self.own(self.compute(axes, carried, dtype, public=False), axes)
        body = self.around(f"({carried} + {self.own(source, axes, dtype)})", axes, dtype, self.depth())
        update = self.compute(axes, body, dtype, public=False)
        self.define(source.shape, [dtype], f"scan({init.name}, {update.name}, {state.name}")

    def scatter(self):
        source, dtype = self.source(1), self.usual_dtype()
        axes = self.axes(source.shape)
        shape = [self.pick([self.size(), *source.shape]) for _ in range(self.pick([1, 1, 2]))]
        index = []
        for size in shape:
            guards = []
            subscript = self.index_from_data(axes, size) if self.chance(0.5) else self.subscript(axes, size, guards)
            index.append(self.guard(guards, subscript, "0"))
        value = self.around(self.own(source, axes, dtype), axes, dtype, self.depth())
        functions = f"{self.function(axes, listing(index))}, {self.function(axes, value)}"
        self.define(shape, [dtype], f"scatter_add({listing(shape)}, {listing(source.shape)}, {functions}")

    def write(self):
        """A new version of a tensor: a slice of it is written, or elements that may repeat."""
        base, distinct = self.source(), self.chance(0.6)
        axes, index = [], []
        for i, size in self.axes(base.shape):
            c = self.pick([2, 3, 5])
            extent, subscript = self.pick({
                (size, i): 6, (size, f"{size} - 1 - {i}"): 1, (f"te.max({size} - {c}, 0)", f"{i} + {c - 1}"): 2,
                (f"({size} // {c})", f"{c} * {i} + 1"): 2, (f"({size} // 2)", f"{size} - 1 - 2 * {i}"): 1,
            })  # fmt: skip
            axes.append(Axis(i, extent))
            index.append(subscript)
        if not distinct:
            axes.insert(self.random.randint(0, len(axes)), Axis("c", self.size()))
            for place, size in enumerate(base.shape):
                index[place] = self.index_from_data(axes, size) if self.chance(0.4) else index[place]
        axes = self.shuffled(axes) if self.chance(0.2) else axes
        value = self.element(axes, base.dtype) if self.chance(0.7) else self.read(base, axes)
        value = self.around(value, axes, base.dtype, self.depth())
        bitwise = ["and", "or", "xor"] * (kind_of(base.dtype) in ("bool", "integer"))
        combine = self.pick(["set", "set", "set", "add", "add", "mul", "min", "max", *bitwise])
        domain = [axis.extent for axis in axes]
        call = f"{base.name}, {listing(domain)}, {self.function(axes, listing(index))}, {self.function(axes, value)}"
        call += f", {combine!r}, distinct={distinct}"
        if self.chance(0.3):
            call += f", where={self.function(axes, self.element(axes, 'bool'))}"
        self.domains.append(domain)
        self.define(base.shape, [base.dtype], call, form="scatter({call})")

    def cost(self, sizes):
        names = {**sizes, "step": sizes["step"] or 1, "te": _SIZE_FUNCTIONS}
        return sum(math.prod(max(eval(extent, names), 1) for extent in domain) for domain in self.domains)

    def sizes(self, budget):
        sizes = {name: self.pick(self.pick([SMALL, MEDIUM, MEDIUM, LARGE, LARGE])) for name in SIZES}
        sizes |= {"shift": self.pick({0: 4, 1: 4, 2: 2, -1: 1}), "step": self.pick({1: 4, 2: 6, 3: 3, 0: 1, -1: 1})}
        ladder = sorted({*SMALL, *MEDIUM, *LARGE})
        while self.cost(sizes) > budget and any(sizes[name] > 1 for name in SIZES):
            name = self.pick({name: math.log(sizes[name]) for name in SIZES})
            sizes[name] = ladder[max(ladder.index(sizes[name]) - self.pick([1, 2, 3]), 0)]
        if self.chance(0.06):
            sizes[self.pick(SIZES)] = 0
        return {**sizes, "scale": self.pick([0.5, -2.0, 0.1])}

    def definition(self):
        return "\n".join(self.lines) + "\n"

    def calls(self, scheduled=False, budgets=BUDGETS):
        """The lines that build the program and call it a few times."""
        below = ", ".join(f"{name}: {size}" for name, size in self.below.items())
        options = [
            f"[{', '.join(output.name for output in self.outputs)}]",
            *(["schedule=s"] if scheduled else []),
            f'target="{self.pick(TARGETS)}"',
            *(["auto=False"] if self.chance(0.2) else []),
            *([f"below={{{below}}}"] if below else []),
            *([f"listed=[{', '.join(self.shuffled([*SIZES, 'shift', 'step', 'scale'])[:3])}]"] * self.chance(0.2)),
        ]
        lines = [f"trial = Trial({', '.join(options)})"]
        for _ in range(3):
            sizes = ", ".join(f"{name}: {value}" for name, value in self.sizes(self.pick(budgets)).items())
            settings = {
                "data": self.pick({"coarse": 5, "fine": 2, "extreme": 3}),
                "layout": self.pick({"C": 7, "mixed": 3, "F": 1}),
                "fault": self.pick({None: 20, "shape": 1, "index": 5 * bool(below)}),
                "allocate": self.chance(0.3),
                "seed": self.random.randrange(1000),
            }
            words = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value).replace("'", '"')
            lines.append(f"trial.check({{{sizes}}}, {words})")
        return "\n".join(lines) + "\n"


def random_program(seed):
    program = Program(seed)
    return program.definition() + program.calls()
