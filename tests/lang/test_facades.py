"""The public names, which can never be withdrawn."""

from importlib import metadata

import tecomp
from tecomp import te

TOP = """
    ArgumentError BoundsError DefinitionError GradientError LibraryError ScheduleError ShapeError TVMError TecompError
    InferenceContext Kernel auto_schedule build clear_cache context cpu device export_op_library get_num_threads get_op
    grad infer_shapes jit load_module load_op_library lower nd ops register_gradient register_op set_num_threads te tir
    to_torch topi value_and_grad
"""
LANGUAGE = """
    Tensor var size_var placeholder compute reduce_axis sum prod min max argmin argmax comm_reducer scan scatter_add
    callback if_then_else all any const min_value max_value exp expm1 log log1p log2 log10 sqrt rsqrt power sin cos tan
    asin acos atan atan2 sinh cosh tanh sigmoid erf abs sign floor ceil trunc round minimum maximum clip fmod div isnan
    isinf isfinite floordiv floormod ceildiv indexdiv indexmod truncdiv truncmod real imag conj gradient from_sympy
    to_sympy create_prim_func create_schedule schedule
"""


def test_the_facades_hold_exactly_the_public_names():
    assert sorted(tecomp.__all__) == sorted(TOP.split())
    assert sorted(te.__all__) == sorted(LANGUAGE.split())


def test_tvms_paths_lead_to_the_same_functions():
    assert tecomp.runtime.load_module is tecomp.load_module
    assert tecomp.tir.const is te.const


def test_the_version_is_the_distributions():
    assert tecomp.__version__ == metadata.version("tecomp")
