import pytest

from tecomp.errors import LibraryError
from tecomp.runtime.llvm import compile_object
from tecomp.target import _CPUS, host_target, parse_target

X86 = "llvm -mtriple=x86_64-linux-gnu"


@pytest.mark.parametrize(
    ("text", "vector_bytes", "registers", "fma"),
    [
        (X86, 16, 16, False),
        (f"{X86} -mcpu=haswell", 32, 16, True),
        (f"{X86} -mcpu=skylake-avx512", 64, 32, True),
        ("llvm -target=aarch64-linux-gnu", 16, 32, True),
    ],
)
def test_a_name_gives_the_vector_unit(text, vector_bytes, registers, fma):
    target = parse_target(text)
    assert (target.vector_bytes, target.registers, target.fma) == (vector_bytes, registers, fma)


@pytest.mark.parametrize("text", ["llvm", "llvm -mcpu=native"])
def test_this_cpu_runs_its_own_code(text):
    assert parse_target(text).features == host_target().features
    assert parse_target(text).obstacle() is None


def test_another_architecture_is_an_obstacle():
    other = "aarch64" if host_target().arch == "x86_64" else "x86_64"
    assert other in parse_target(f"llvm -mtriple={other}-linux-gnu").obstacle()


@pytest.mark.parametrize("arch", _CPUS)
def test_llvm_knows_every_cpu_in_the_table(arch, capfd):
    for cpu in _CPUS[arch]:
        target = parse_target(f"llvm -mtriple={arch}-linux-gnu -mcpu={cpu}")
        assert compile_object("define void @f() { ret void }", target).startswith(b"\x7fELF")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metal", "unknown target"),
        ("cuda -arch=sm_50", "unknown GPU"),
        (None, "unknown target"),
        ("llvm -mcpu=z80", "unknown .* CPU 'z80'"),
        ("llvm -mcpu", "unknown option"),
        ("llvm -O3=1", "unknown option"),
        ("llvm -mtriple=riscv64-linux-gnu", "unknown triple"),
        (f"{X86} -mattr=+avx2", "-mcpu=NAME"),
    ],
)
def test_an_unknown_target_is_refused(text, message):
    with pytest.raises(LibraryError, match=message):
        parse_target(text)


@pytest.mark.parametrize("vendor", ["", "pc-", "conda-", "conda_cos6-", "redhat-"])
def test_the_vendor_in_a_triple_does_not_matter(vendor):
    assert parse_target(f"llvm -mtriple=x86_64-{vendor}linux-gnu").triple == parse_target(X86).triple
