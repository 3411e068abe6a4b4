"""Random directives for a random program. Most are legal; each is run as it is written, to learn the new axes."""

import contextlib
import re
from dataclasses import dataclass, field

from tecomp.ir import graph
from tests.fuzz.programs import Program

BUDGETS = {3_000: 5, 40_000: 5, 200_000: 1}
CARELESS = 0.03  # how often a directive is chosen with no regard for whether it is legal
FACTORS = (1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 16, 32)


class _LineFailed(Exception):
    """The last line raised. It will again when the source is run, and is judged then."""


@dataclass(eq=False)
class Loop:
    text: str
    reduces: bool
    constant: int | None = None  # its extent, where a split fixed it
    taken: bool = False  # it is marked, or a stage is computed at it


@dataclass(eq=False)
class Stage:
    name: str
    loops: list
    readers: list = field(default_factory=list)
    output: bool = False  # or anything else that must stay where it is
    touched: bool = False
    placed: bool = False  # inlined, or computed at a loop of another stage
    inlined: bool = False


class Directives:
    def __init__(self, program):
        self.program, self.lines, self.names = program, [], {}
        self.pick, self.chance = program.pick, program.chance
        exec(program.definition(), self.names)
        roots = [output.name for output in program.outputs]
        self.run(f"s = te.create_schedule([{', '.join(f'{name}.op' for name in roots)}])")
        self.inputs, self.stages, stages = {}, [], {}
        by_op = {self.names[name].node.op: name for name in reversed(self.names) if re.fullmatch(r"[AT]\d+", name)}
        operations = graph.operations([self.names[name].node for name in roots])
        cells = [cell for op in operations for cell in getattr(op, "cell", ())]
        for op in [*operations, *cells]:
            if isinstance(op, graph.Compute | graph.Scatter):
                fixed = isinstance(op, graph.Scatter) or any(self.names[name].node.op is op for name in roots)
                stages[op] = self.add_stage(by_op[op], output=fixed or op in cells)
                if op in cells:
                    del stages[op].loops[0]  # the steps of a scan run in order
        for op in [*operations, *cells]:
            for source in dict.fromkeys(tensor.op for tensor in op.inputs):
                if source in stages:
                    stages[source].readers.append(stages.get(op))
                elif op in stages and source in by_op:
                    self.inputs.setdefault(by_op[source], []).append(stages[op])

    def run(self, line):
        self.lines.append(line)
        try:
            exec(line, self.names)
        except Exception as error:
            raise _LineFailed from error

    def loops_of(self, name):
        op = eval(f"s[{name}].op", self.names)
        loops = [Loop(f"s[{name}].op.axis[{place}]", False) for place in range(len(op.axis))]
        return loops + [Loop(f"s[{name}].op.reduce_axis[{place}]", True) for place in range(len(op.reduce_axis))]

    def add_stage(self, name, **options):
        self.stages.append(Stage(name, self.loops_of(name), **options))
        return self.stages[-1]

    def among(self, items, legal):
        """A random one of the legal items, or None."""
        items = list(items if self.chance(CARELESS) else filter(legal, items))
        return self.pick(items) if items else None

    def new_loop(self, reduces, constant=None):
        return Loop(self.program.name("a"), reduces, constant)

    def split(self, stage):
        if loop := self.among(stage.loops, lambda loop: not loop.taken):
            count, by_parts = self.pick(FACTORS), self.chance(0.2)
            parts = [self.new_loop(loop.reduces, count if inner != by_parts else None) for inner in (False, True)]
            how = f"{'nparts' if by_parts else 'factor'}={count}"
            self.run(f"{parts[0].text}, {parts[1].text} = s[{stage.name}].split({loop.text}, {how})")
            at = stage.loops.index(loop)
            stage.loops[at : at + 1] = parts

    def neighbours(self, stage, legal):
        pairs = zip(stage.loops, stage.loops[1:], strict=False)
        return self.among(pairs, lambda pair: not (pair[0].taken or pair[1].taken) and legal(*pair))

    def tile(self, stage):
        if pair := self.neighbours(stage, lambda x, y: True):
            factors = [self.pick(FACTORS), self.pick(FACTORS)]
            parts = [
                self.new_loop(loop.reduces, size) for loop, size in zip(pair * 2, [None, None, *factors], strict=True)
            ]
            call = f"tile({pair[0].text}, {pair[1].text}, {factors[0]}, {factors[1]})"
            self.run(f"{', '.join(part.text for part in parts)} = s[{stage.name}].{call}")
            at = stage.loops.index(pair[0])
            stage.loops[at : at + 2] = parts

    def fuse(self, stage):
        if pair := self.neighbours(stage, lambda x, y: x.reduces == y.reduces):
            x, y = pair
            fused = self.new_loop(x.reduces, x.constant and y.constant and x.constant * y.constant)
            self.run(f"{fused.text} = s[{stage.name}].fuse({x.text}, {y.text})")
            at = stage.loops.index(x)
            stage.loops[at : at + 2] = [fused]

    def reorder(self, stage):
        if len(stage.loops) > 1:
            order = self.program.shuffled(stage.loops)[: self.program.random.randint(2, len(stage.loops))]
            self.run(f"s[{stage.name}].reorder({', '.join(loop.text for loop in order)})")
            places = iter(order)
            stage.loops = [next(places) if loop in order else loop for loop in stage.loops]

    def mark(self, stage, directive, loops, legal):
        if loop := self.among(loops, lambda loop: not loop.taken and legal(loop)):
            self.run(f"s[{stage.name}].{directive}({loop.text})")
            loop.taken = True

    def is_marked(self, stage, directive):
        return any(line.startswith(f"s[{stage.name}].{directive}(") for line in self.lines)

    def vectorize(self, stage):
        loops = stage.loops if self.chance(0.2) else [loop for loop in stage.loops if not loop.reduces][-1:]
        self.mark(stage, "vectorize", loops, lambda loop: not self.is_marked(stage, "vectorize"))

    def unroll(self, stage):
        self.mark(stage, "unroll", stage.loops, lambda loop: (loop.constant or 4) <= 8)

    def parallel(self, stage):
        self.mark(stage, "parallel", stage.loops[: self.pick([1, 1, 3])], lambda loop: not loop.reduces)

    def compute_at(self, stage):
        def serves(stage, host):
            """Whether every reader of `stage` is `host`, or lies inside it."""
            inside = [r is host or (r is not None and r.placed and serves(r, host)) for r in stage.readers]
            return not stage.output and all(inside)

        reader = self.among(self.stages, lambda host: not host.inlined and serves(stage, host))
        if reader and reader.loops:
            loop = self.pick(reader.loops)
            self.run(f"s[{stage.name}].compute_at(s[{reader.name}], {loop.text})")
            loop.taken = stage.placed = True

    def compute_inline(self, stage):
        def is_plain(stage):
            hosts = any(loop.taken or (loop.reduces and self.chance(0.8)) for loop in stage.loops)
            return not (stage.output or stage.touched or hosts or None in stage.readers)

        if self.among([stage], is_plain):
            self.run(f"s[{stage.name}].compute_inline()")
            stage.inlined = stage.placed = True

    def compute_root(self, stage):
        self.run(f"s[{stage.name}].compute_root()")

    def cache_read(self, stage):
        sources = [name for name, readers in self.inputs.items() if stage in readers]
        if sources:
            source, name = self.pick(sources), self.program.name("R")
            self.run(f'{name} = s.cache_read({source}, "local", [{stage.name}])')
            self.inputs[source].remove(stage)
            self.add_stage(name, readers=[stage])

    def hand_over(self, stage, name):
        """Stage `name` has taken over the formula of `stage`, which now reads it alone."""
        new, reducing = self.add_stage(name, readers=[stage]), [x for x in self.loops_of(stage.name) if x.reduces]
        stage.loops = [loop for loop in stage.loops if not loop.reduces] + reducing
        for readers in [*self.inputs.values(), *(other.readers for other in self.stages if other is not new)]:
            readers[:] = [new if reader is stage else reader for reader in readers]

    def is_single(self, stage):
        op = self.names[stage.name].node.op
        return isinstance(op, graph.Compute) and len(op.outputs) == 1 and not any(loop.taken for loop in stage.loops)

    def cache_write(self, stage):
        several = len(self.names[stage.name].node.op.outputs) > 1  # that gives a tuple, which has no one name
        if self.among([stage], lambda stage: not stage.touched and self.is_single(stage)) and not several:
            name = self.program.name("W")
            self.run(f'{name} = s.cache_write({stage.name}, "local")')
            self.hand_over(stage, name)

    def rfactor(self, stage):
        if self.is_single(stage) and (loop := self.among(stage.loops, lambda loop: loop.reduces)):
            name = self.program.name("F")
            self.run(f"{name} = s.rfactor({stage.name}, {loop.text})")
            if isinstance(self.names[name], tuple | list):
                self.run(f"{name} = {name}[0]")
            self.hand_over(stage, name)

    def experimental(self, stage):
        reducing, data = ([loop for loop in stage.loops if loop.reduces == kind] for kind in (True, False))
        if reducing and not any(loop.taken for loop in stage.loops):
            short = [loop for loop in reducing if loop.constant and loop.constant <= 8]
            calls = [f"accumulate_at({self.pick(stage.loops).text})", "widen()"]
            calls += [f"interleave({loop.text})" for loop in short]
            calls += [f"pack(shared={loop.text}, at={self.pick(stage.loops).text})" for loop in data[:1]]
            self.run(f"s[{stage.name}].experimental.{self.pick(calls)}")
            for loop in stage.loops:
                loop.taken |= re.search(rf"{re.escape(loop.text)}[,)]", self.lines[-1]) is not None

    def apply(self, weights, count):
        for _ in range(count):
            if stage := self.among(self.stages, lambda stage: not stage.inlined):
                before = len(self.lines)
                directive = self.pick(weights)
                directive(stage)
                stage.touched |= len(self.lines) > before and directive not in (self.cache_read, self.cache_write)

    def generate(self):
        """As people write them: new stages first, then the shapes of loops, then places and marks."""
        count = self.program.random.randint
        self.apply({self.cache_read: 2, self.cache_write: 3, self.compute_inline: 2}, count(0, len(self.stages)))
        shaping = {self.split: 8, self.tile: 2, self.fuse: 3, self.reorder: 5, self.rfactor: 2}
        self.apply(shaping, count(1, 3 + 2 * len(self.stages)))
        marking = {self.compute_at: 8, self.vectorize: 6, self.unroll: 3, self.parallel: 3, self.compute_root: 0.3}
        self.apply(
            {**marking, self.experimental: 2, self.split: 1, self.reorder: 0.5}, count(1, 3 + 2 * len(self.stages))
        )


def random_schedule(seed):
    """The source of a program with directives. It ends at the first one that raises."""
    program = Program(seed)
    directives = Directives(program)
    with contextlib.suppress(_LineFailed):
        directives.generate()
    return program.definition() + "\n".join(directives.lines) + "\n" + program.calls(scheduled=True, budgets=BUDGETS)
