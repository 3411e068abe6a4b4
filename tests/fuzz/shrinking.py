"""Make a failing program smaller while it fails in the same way.

The oracle judges any program that can be defined, so edits need no knowledge of the generator: one that makes
nonsense changes the cause of the failure, and is dropped.
"""

import ast
import copy
import time

from tests.fuzz.running import run_apart

_OPTIONAL = {"where", "init", "requires", "target", "auto", "listed", "data", "layout", "fault", "allocate", "seed"}


def _names(node, context=ast.Load):
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _pruned(tree):
    """Without the tensors, axes and reducers that nothing uses."""
    below = [word.value for word in ast.walk(tree) if isinstance(word, ast.keyword) and word.arg == "below"]
    entries = [(table, list(zip(table.keys, table.values, strict=True))) for table in below]
    for table in below:
        table.keys, table.values = [], []
    kept, used = [], set()
    for line in reversed(tree.body):
        defines = isinstance(line, ast.Assign) and ast.unparse(line.value).startswith("te.")
        if not defines or _names(line, ast.Store) & used:
            kept.append(line)
            used |= _names(line)
    for table, pairs in entries:
        table.keys, table.values = ([pair[side] for pair in pairs if pair[0].id in used] for side in (0, 1))
    return ast.Module(kept[::-1], [])


def _simpler(node):
    """What may stand in the place of `node`."""
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.UnaryOp():
            return [node.operand]
        case ast.Call(func=ast.Attribute(attr="astype")):
            return [node.func.value]
        case ast.Call(func=ast.Attribute(attr="compute" | "placeholder" | "var" | "reduce_axis" | "scatter_add")):
            return []
        case ast.Call(func=ast.Attribute(value=ast.Name(id="te"), attr=name)) if (
            name.islower() and "_reducer" not in name
        ):
            return [] if name in ("create_schedule", "size_var") else node.args[::-1]
    return []


def _edits(tree):
    """Changes to try, the boldest first: a node of `tree`, one of its fields, and a new value."""
    for place in reversed(range(len(tree.body))):
        if ast.unparse(tree.body[place]).startswith(("trial.check", "s[", "a", "(a", "R", "W", "F")):
            yield tree, "body", tree.body[:place] + tree.body[place + 1 :]
    stages = sorted(name for name in _names(tree, ast.Store) if name.startswith("T"))
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name="f") | ast.For() | ast.While() | ast.If():
                for place in reversed(range(len(node.body))):
                    yield node, "body", node.body[:place] + node.body[place + 1 :] or [ast.Pass()]
            case ast.Return(value=ast.Tuple(elts=items) as returned):
                for place in range(len(items)):
                    yield returned, "elts", items[:place] + items[place + 1 :]
            case ast.Call(func=ast.Name(id="Trial"), args=[ast.List(elts=outputs) as listed]):
                for name in stages:
                    if len(outputs) > 1 or name < outputs[0].id:
                        yield listed, "elts", [ast.Name(name, ast.Load())]
            case ast.Call(func=ast.Attribute(attr="check"), args=[ast.Dict(values=sizes) as table]):
                for place, size in enumerate(map(ast.literal_eval, sizes)):
                    for smaller in sorted({2, 9, size // 2} if size > 2 else ()):
                        if smaller < size:
                            yield table, "values", [*sizes[:place], ast.Constant(smaller), *sizes[place + 1 :]]
        if isinstance(node, ast.Call):
            for word in node.keywords:
                if word.arg in _OPTIONAL:
                    yield node, "keywords", [other for other in node.keywords if other is not word]
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                for place, item in enumerate(value):
                    for simpler in _simpler(item):
                        yield node, field, [*value[:place], simpler, *value[place + 1 :]]
            else:
                for simpler in _simpler(value):
                    yield node, field, simpler


def _candidates(source):
    tree = ast.parse(source)
    for node, field, value in list(_edits(tree)):
        before = getattr(node, field)
        setattr(node, field, value)
        yield ast.unparse(_pruned(copy.deepcopy(tree))) + "\n"
        setattr(node, field, before)


def shrink(failure, seconds):
    """The smallest outcome with the cause of `failure` that is found in about `seconds`."""
    deadline, tried, skip = time.monotonic() + seconds, {failure.source}, 0
    while True:
        candidates = list(_candidates(failure.source))
        # Go on from the last edit that worked: those before it have mostly been refuted already.
        for place in [*range(skip, len(candidates)), *range(min(skip, len(candidates)))]:
            if time.monotonic() > deadline:
                return failure
            if candidates[place] not in tried:
                tried.add(candidates[place])
                outcome = run_apart(candidates[place])
                if (outcome.verdict, outcome.cause) == (failure.verdict, failure.cause):
                    failure, skip = outcome, place
                    break
        else:
            return failure
