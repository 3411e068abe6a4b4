"""The C text of a shared library: its header, and the entry that goes around its compiled programs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template

import numpy as np

from tecomp.contract import Contract, Refusal
from tecomp.ir import dtypes, limits
from tecomp.ir.expr import Var
from tecomp.ir.frame import FUNCTION_TABLE
from tecomp.ir.graph import Placeholder, Tensor
from tecomp.ir.printer import format_shape
from tecomp.ir.program import Program
from tecomp.runtime.array_rules import array_rules
from tecomp.runtime.arrays import Array
from tecomp.runtime.frames import DENSE, GENERAL, ITSELF
from tecomp.runtime.pool import MAX_THREADS
from tecomp.storage.export.procedures import Procedures
from tecomp.storage.vocabulary import VERSION
from tecomp.target import Target

_ELEMENTS = {
    "bool": "bool", "float16": "uint16_t", "bfloat16": "uint16_t", "float32": "float", "float64": "double",
    "complex64": "float", "complex128": "double",
}  # fmt: skip
_CODES = {
    Refusal.SHAPE: "TECOMP_SHAPE_ERROR",
    Refusal.BOUNDS: "TECOMP_BOUNDS_ERROR",
    Refusal.MEMORY: "TECOMP_OUT_OF_MEMORY",
}

_EAX, _EBX, _ECX, _EDX = range(4)
_APX = "egpr push2pop2 ppx ndd ccmp nf cf zu".split()
# By (leaf, subleaf, register) of `cpuid`: the bit of each x86 extension that LLVM may choose by itself.
_CPUID = {
    (1, 0, _ECX): {
        "sse3": 0, "pclmul": 1, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22,
        "popcnt": 23, "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "vpclmulqdq": 10, "avx512vnni": 11, "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {
        "avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19, **dict.fromkeys(_APX, 21),
    },
    (0x24, 0, _EBX): {"avx10.2": 1},  # the field is a version number
    (0x80000001, 0, _ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6, "prfchw": 8, "xop": 11, "fma4": 16, "tbm": 21},
}  # fmt: skip
_SAVED_STATE = {"avx": 0x06, "avx512f": 0xE6, **dict.fromkeys(_APX, 1 << 19)}


def identifier(label: str) -> str:
    """Every use adds a suffix, which keeps it clear of C's keywords and of the names of its library."""
    name = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"x{name}"


def array_file(number: int) -> str:
    """The file of a hidden input's bytes, which the assembler includes."""
    return f"array{number}.bin"


class Interface:
    def __init__(self, name: str, contract: Contract, program: Program, procedures: Procedures) -> None:
        self._name, self._contract, self._program, self._procedures = name, contract, program, procedures
        self._rules = array_rules(program)
        self._labels: dict[Tensor | Var, str] = {}
        for arg in dict.fromkeys([*contract.args, *procedures.scalars]):
            label = identifier(arg.name)
            while label in self._labels.values():
                label += str(len(self._labels))
            self._labels[arg] = label

    def header(self, library: str) -> str:
        width = max(map(len, self._labels.values()))
        lines = [f" *   {label:<{width}}  {_comment(self._describe(arg))}" for arg, label in self._labels.items()]
        return Template(_text("header.h")).substitute(
            library=_comment(library),
            name=self._name,
            version=VERSION,
            arguments="\n".join(lines),
            parameters=self._parameters(),
        )

    def source(self, target: Target) -> str:
        constants = {
            "MAX_RANK": limits.MAX_RANK, "MAX_THREADS": MAX_THREADS, "ARRAYS": len(self._rules),
            "ITSELF_SLOT": ITSELF, "DENSE_CODE": DENSE, "GENERAL_CODE": GENERAL,
        }  # fmt: skip
        sites = [(site, self._contract.sites[original].refusal) for site, original in self._program.sites.items()]
        return "\n".join(
            [
                "#define _GNU_SOURCE",
                self.header(self._name),
                *[f"#define {name} {value}" for name, value in constants.items()],
                _text("cores.c"),
                _text("support.c"),
                f"const struct feature features[] = {{{''.join(_features(target))}{{0}}}};",
                *itertools.starmap(_function_table, enumerate(self._procedures.variants)),
                _switch("code_of_refusal", [(refusal, refusal) for refusal in _CODES]),
                _switch("code_of_site", sites),
                *map(_hidden_array, range(len(self._contract.hidden))),
                "#pragma GCC visibility pop",
                *self._entries(),
            ]
        )

    def _describe(self, arg: Tensor | Var) -> str:
        if isinstance(arg, Var):
            return f"scalar  {arg.dtype}"
        role = self._rules[arg].role.name.lower()
        return f"{role:<6}  {arg.dtype} {format_shape(arg.shape)}"

    def _parameters(self) -> str:
        groups = []
        for arg, label in self._labels.items():
            element = _ELEMENTS.get(arg.dtype, f"{arg.dtype}_t")
            if isinstance(arg, Var):
                groups.append(f"{'float' if dtypes.is_half(arg.dtype) else element} {label}_value")
                continue
            const, rank = "" if self._rules[arg].written else "const ", len(arg.shape)
            sizes = f", const int64_t {label}_shape[{rank}], const int64_t *{label}_strides" if rank else ""
            groups.append(f"{const}{element} *{label}_data{sizes}")
        return ",".join([f"\n    {group}" for group in groups])

    def _entries(self) -> Iterator[str]:
        frame = self._procedures.slots
        yield f"int {self._name}_run({self._parameters()}) {{"
        yield f"    struct array arrays[] = {{{', '.join(map(self._array, frame.tensors))}}};"
        yield f"    int64_t frame[{frame.words}] = {{0}};"
        for var in self._procedures.scalars:
            value = f"{self._labels[var]}_value"
            slot = f"float_slot({value})" if dtypes.is_float(var.dtype) else value
            yield f"    frame[{frame.variable[var]}] = {slot};"
        yield "    return call(arrays, frame);\n}"
        yield f"int {self._name}_set_num_threads(int count) {{ return set_threads(count); }}"
        yield f"int {self._name}_format_version(void) {{ return {VERSION}; }}\n"

    def _array(self, tensor: Tensor) -> str:
        frame, rule = self._procedures.slots, self._rules[tensor]
        fields: dict[str, object] = {
            "itemsize": rule.itemsize,
            "alignment": rule.alignment,
            "written": int(rule.written),
            "overwrites": f"(const int[]){{{''.join([f'{frame.tensors.index(x)}, ' for x in rule.overwrites])}-1}}",
            "layout_slot": frame.layout[tensor],
            "address_slot": frame.address[tensor],
        }
        if label := self._labels.get(tensor):
            data, shape, strides = f"{label}_data", f"{label}_shape", f"{label}_strides"
        else:
            data, strides = f"tecomp_array{self._contract.hidden.index(tensor)}", "NULL"
            shape = f"(const int64_t[]){{{', '.join(map(str, hidden_array(tensor).shape))}}}"
        fields["data"] = f"(char *){data}"
        if tensor.shape:
            fields |= {"rank": len(tensor.shape), "shape": shape, "given_strides": strides}
            fields |= {"sizes_slot": frame.sizes[tensor][0], "strides_slot": frame.strides[tensor][0]}
        return "{" + ", ".join([f".{name} = {value}" for name, value in fields.items()]) + "}"


def hidden_array(tensor: Tensor) -> Array:
    assert isinstance(tensor.op, Placeholder)
    return np.asarray(tensor.op.array)


def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def _comment(text: str) -> str:
    """Text that can neither end a comment nor open one."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", ascii(text)[1:-1])


def _features(target: Target) -> Iterator[str]:
    for (leaf, subleaf, register), bits in _CPUID.items():
        for name, bit in bits.items():
            if target.arch == "x86_64" and name in target.enabled:
                yield f"{{{leaf}u, {subleaf}, {register}, {bit}, {_SAVED_STATE.get(name, 0)}}}, "


def _switch(name: str, cases: Iterable[tuple[int, Refusal]]) -> str:
    arms = "".join([f"case {int(key)}: return {_CODES[refusal]}; " for key, refusal in cases])
    return f"static int {name}(int64_t key) {{ switch (key) {{ case 0: return TECOMP_OK; {arms}}} abort(); }}"


def _function_table(number: int, symbols: Sequence[str]) -> str:
    """Some variant takes every call, so nothing is ever missing."""
    lines, following = [], "NULL"
    for symbol in symbols:
        lines.append(f"compiled {symbol}; static const struct variant {symbol}_link = {{{following}, {symbol}}};")
        following = f"&{symbol}_link"
    return "\n".join([*lines, f"const struct function {FUNCTION_TABLE.format(number)} = {{{following}, abort}};"])


def _hidden_array(number: int) -> str:
    symbol = f"tecomp_array{number}"
    lines = [".pushsection .rodata", ".balign 64", f"{symbol}:", f'.incbin \\"{array_file(number)}\\"', ".popsection"]
    text = "\\n".join(lines)
    return f'__asm__("{text}");\nextern const char {symbol}[];'
