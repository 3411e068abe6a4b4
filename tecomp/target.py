"""The CPUs and GPUs that code is made for: their vectors, registers and caches, and whether this machine can run it.

LLVM ends the process on a CPU name that it does not know, so every name is checked against the tables here.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import llvmlite.binding as llvm

from tecomp import system
from tecomp.errors import LibraryError
from tecomp.lazy import lazy

KIB = 1024
LINE_BYTES = 64


@dataclass(frozen=True)
class Target:
    text: str  # as the user wrote it, so that "llvm" still means the local CPU when a stored kernel travels
    triple: str
    arch: str  # "x86_64" or "aarch64"; "nvptx64" for a `device`
    cpu: str
    features: str  # LLVM's string
    l1_bytes: int
    l2_bytes: int
    gpu: str = ""  # such as "sm_75": the loops run there, and the CPU only launches them

    @lazy
    def device(self) -> Target:
        """What the loops run on."""
        if not self.gpu:
            return self
        features = f"+ptx{_GPUS[self.gpu]}"
        return Target(self.text, "nvptx64-nvidia-cuda", "nvptx64", self.gpu, features, 64 * KIB, 4096 * KIB)

    @property
    def is_gpu(self) -> bool:
        return self.arch == "nvptx64"

    @lazy
    def enabled(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    @property
    def avx512(self) -> bool:
        return self.enabled >= _AVX512

    @property
    def vector_bytes(self) -> int:
        return 64 if self.avx512 else 32 if "avx" in self.enabled else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.avx512 or self.arch != "x86_64" else 16

    @property
    def fma(self) -> bool:
        return self.arch != "x86_64" or "fma" in self.enabled

    @property
    def adds_apart(self) -> bool:
        """Whether adds may have units of their own, so that a multiply-add by 1 finds another one free."""
        return self.arch == "x86_64" and self.fma

    @property
    def pairs_terms(self) -> bool:
        """Whether one instruction multiplies 16-bit integers and adds the products in pairs."""
        return "sse2" in self.enabled

    @property
    def groups_bytes(self) -> bool:
        """Whether one instruction multiplies unsigned bytes by signed ones, and adds the products in fours."""
        return "avxvnni" in self.enabled or {"avx512vnni", "avx512vl"} <= self.enabled

    @property
    def pairs_bfloat16(self) -> bool:
        """Whether one instruction does two multiply-adds of bfloat16s as quickly as one. Only AMD's was timed."""
        return self.avx512 and "avx512bf16" in self.enabled and self.cpu.startswith("znver")

    @property
    def quick_masked_stores(self) -> bool:
        """Before AVX-512, AMD's cost ten plain ones or more."""
        return self.avx512 or (self.masks and not self.cpu.startswith(("znver", "x86-64")))

    @property
    def masks(self) -> bool:
        """Whether lanes of 32 and 64 bits have masked loads and stores."""
        return "avx" in self.enabled

    @property
    def nan_extremes(self) -> bool:
        """Whether a float `min` or `max` that passes on NaN is one instruction."""
        return self.arch == "aarch64"

    @property
    def rounding(self) -> bool:
        """Whether floor, ceil, trunc and round-to-even are instructions."""
        return self.arch != "x86_64" or "sse4.1" in self.enabled

    @property
    def half_casts(self) -> bool:
        """Whether casts between float16 and float32 are instructions."""
        return self.arch != "x86_64" or "f16c" in self.enabled

    def obstacle(self) -> str | None:
        """Why this machine cannot run the code, or None if it can."""
        host = host_target()
        if self.triple != host.triple:
            return f"it is code for {self.triple}, and this machine is {host.triple}"
        missing = sorted(self.enabled - host.enabled)
        return f"this CPU ({host.cpu}) lacks {', '.join(missing)}" if missing else None


class _Cpu(NamedTuple):
    features: frozenset[str]
    l1_kib: int
    l2_kib: int


def _features(names: str) -> frozenset[str]:
    return frozenset(names.split())


def _rows(names: str, features: frozenset[str], l1_kib: int, l2_kib: int) -> dict[str, _Cpu]:
    return dict.fromkeys(names.split(), _Cpu(features, l1_kib, l2_kib))


_SSE2 = _features("sse sse2")
_SSE4 = _SSE2 | _features("sse3 ssse3 sse4.1 sse4.2 popcnt cx16")
_AVX = _SSE4 | _features("avx")
_AVX2 = _AVX | _features("avx2 fma f16c bmi bmi2 lzcnt movbe")
_AVX512 = _AVX2 | _features("avx512f avx512bw avx512cd avx512dq avx512vl")
_ICELAKE = _AVX512 | _features("avx512vbmi avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512ifma gfni")
# Every extension that LLVM may choose by itself on a CPU below. Those that a row does not list are turned off, so
# the row says exactly what the code needs.
_X86_FEATURES = _ICELAKE | _features("sse4a adx prfchw avxvnni avxifma avxneconvert avx512bf16 avx512fp16")
_NEON = _features("neon")

_CPUS = {
    "x86_64": {
        **_rows("x86-64", _SSE2, 32, 256),
        **_rows("core2", _SSE2 | _features("sse3 ssse3"), 32, 256),
        **_rows("x86-64-v2 nehalem corei7 westmere", _SSE4, 32, 256),
        **_rows("sandybridge corei7-avx", _AVX, 32, 256),
        **_rows("ivybridge core-avx-i", _AVX | _features("f16c"), 32, 256),
        **_rows("x86-64-v3 haswell core-avx2 broadwell skylake", _AVX2, 32, 256),
        **_rows("alderlake raptorlake meteorlake", _AVX2, 48, 1280),
        **_rows("znver1 znver2 znver3", _AVX2, 32, 512),
        **_rows("x86-64-v4 skylake-avx512 cascadelake cooperlake", _AVX512, 32, 1024),
        **_rows("icelake-client rocketlake", _ICELAKE, 48, 512),
        **_rows("icelake-server tigerlake", _ICELAKE, 48, 1280),
        **_rows("sapphirerapids emeraldrapids graniterapids", _ICELAKE, 48, 2048),
        **_rows("znver4", _ICELAKE, 32, 1024),
        **_rows("znver5", _ICELAKE, 48, 1024),
    },
    # These all get ARMv8.0 code, which every one of them runs; a name chooses the cache sizes.
    "aarch64": {
        **_rows("generic cortex-a53 cortex-a55 cortex-a57 cortex-a72", _NEON, 32, 512),
        **_rows("cortex-a76 cortex-a78", _NEON, 64, 512),
        **_rows("neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2", _NEON, 64, 1024),
        **_rows("apple-m1 apple-m2 apple-m3 apple-m4", _NEON, 128, 4096),
    },
}
# Each with the oldest version of PTX that has it. A driver compiles PTX for any later GPU too.
_GPUS = {"sm_75": 63, "sm_80": 70, "sm_86": 71, "sm_87": 74, "sm_89": 78, "sm_90": 78, "sm_100": 86, "sm_120": 87}
_BASELINE = {"x86_64": "x86-64", "aarch64": "generic"}
_ARCHES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_LINUX = re.compile(r"(\w+-)?linux(-gnu)?")  # any vendor: "pc", "unknown", "conda", "redhat"


def _named(text: str, triple: str, name: str) -> Target:
    arch = _ARCHES[triple.partition("-")[0]]
    cpu = _BASELINE[arch] if name == "generic" else name
    if cpu not in _CPUS[arch]:
        raise LibraryError(f"unknown {arch} CPU {name!r} in target {text!r}; choose from {', '.join(_CPUS[arch])}")
    row = _CPUS[arch][cpu]
    absent = _X86_FEATURES - row.features if arch == "x86_64" else ()
    features = ",".join([*(f"+{each}" for each in sorted(row.features)), *(f"-{each}" for each in sorted(absent))])
    cpu = cpu if arch == "x86_64" else _BASELINE[arch]
    return Target(text, triple, arch, cpu, features, row.l1_kib * KIB, row.l2_kib * KIB)


def _triple(text: str) -> str | None:
    """One spelling for each Linux triple that we have code for."""
    arch, _, rest = text.partition("-")
    return f"{_ARCHES[arch]}-unknown-linux-gnu" if arch in _ARCHES and _LINUX.fullmatch(rest) else None


@functools.cache
def host_target() -> Target:
    """This CPU, with all its vector features."""
    process = llvm.get_process_triple()
    if process.partition("-")[0] not in _ARCHES:
        raise LibraryError(f"tecomp makes code for x86-64 and AArch64, and this machine is {process}")
    target = _named("llvm", _triple(process) or process, "generic")
    if target.arch == "x86_64":
        target = replace(target, cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten())
    caches = system.data_cache_bytes()
    return replace(target, l1_bytes=caches.get(1) or target.l1_bytes, l2_bytes=caches.get(2) or target.l2_bytes)


def _with_gpu(text: str) -> Target:
    found = re.fullmatch(r"\s*cuda(?:\s+--?arch=(\w+))?\s*", text)
    if not found or (gpu := found[1] or next(iter(_GPUS))) not in _GPUS:
        raise LibraryError(f'unknown GPU in target {text!r}; give "cuda", or "cuda -arch=" with {", ".join(_GPUS)}')
    return replace(host_target(), text=text, gpu=gpu)


def parse_target(text: object) -> Target:
    """`llvm` may have `-mcpu=`, `-mtriple=` (or `-target=`) and `-mattr=`, and `cuda` may have `-arch=`."""
    if not isinstance(text, str) or text.split()[:1] not in (["llvm"], ["cuda"]):
        raise LibraryError(f'unknown target {text!r}: choose "llvm", "llvm -mcpu=NAME" or "cuda"')
    if text.split()[0] == "cuda":
        return _with_gpu(text)
    options = {}
    for word in text.split()[1:]:
        option, _, value = word.lstrip("-").partition("=")
        if option not in ("mcpu", "mtriple", "target", "mattr") or not value or not word.startswith("-"):
            raise LibraryError(f"unknown option {word!r} in target {text!r}; there are -mcpu=NAME and -mtriple=TRIPLE")
        options["mtriple" if option == "target" else option] = value
    host = host_target()
    triple = options.get("mtriple", host.triple)
    if triple != host.triple and (triple := _triple(triple) or "") == "":
        raise LibraryError(f"unknown triple in target {text!r}; choose x86_64-linux-gnu or aarch64-linux-gnu")
    cpu = options.get("mcpu", "generic" if "mtriple" in options else "native")
    target = replace(host, text=text) if cpu == "native" and triple == host.triple else _named(text, triple, cpu)
    for feature in options["mattr"].split(",") if "mattr" in options else ():
        if not feature.startswith("+") or feature[1:] not in target.enabled:
            raise LibraryError(f"-mattr={feature} would change the CPU of target {text!r}; choose one with -mcpu=NAME")
    return target
