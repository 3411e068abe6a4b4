"""The public names, which can never be withdrawn."""

from importlib import metadata

import pytest

import tecomp
from tecomp import ops, te, topi

TOP = """
    ArgumentError BoundsError DefinitionError GradientError LibraryError PerformanceWarning ScheduleError ShapeError
    TVMError TecompError InferenceContext Kernel auto_schedule build clear_cache constant context cpu device
    export_op_library get_num_threads get_op grad infer_shapes jit load_module load_op_library lower nd ops
    register_gradient register_op set_num_threads te tir to_torch topi torch_backend value_and_grad
    hessian jacobian jvp lambdify vjp vmap cuda gpu
"""
LANGUAGE = """
    Tensor var size_var placeholder compute reduce_axis sum prod min max argmin argmax comm_reducer scan scatter_add
    callback if_then_else all any const min_value max_value exp expm1 log log1p log2 log10 sqrt rsqrt power sin cos tan
    asin acos atan atan2 sinh cosh tanh sigmoid erf abs sign floor ceil trunc round minimum maximum clip fmod div isnan
    isinf isfinite floordiv floormod ceildiv indexdiv indexmod truncdiv truncmod real imag conj gradient from_sympy
    to_sympy create_prim_func create_schedule schedule thread_axis
"""
OPS_AND_TOPI = """
    abs acos add all any arange argmax argmin asin atan bitwise_and bitwise_or bitwise_xor broadcast_to ceil clip
    concatenate cos cosh cumsum divide einsum equal erf exp expand_dims flip floor floor_divide full greater
    greater_equal isfinite isinf isnan left_shift less less_equal log log2 log10 logical_and logical_not logical_or
    logical_xor matmul max maximum min minimum mod multiply negative nn not_equal power prod reshape right_shift round
    rsqrt sigmoid sign sin sinh sqrt squeeze stack strided_slice subtract sum take tan tanh tensordot tile transpose
    trunc where
"""
ONLY_OPS = """
    absolute arccos arcsin arctan arctan2 asarray astype atan2 conj conjugate expm1 fmod imag invert log1p logsumexp
    mean ones ones_like outer pad ravel real remainder roll std stop_gradient swapaxes take_along_axis tril triu
    true_divide var zeros zeros_like
"""
TIR = """
    Select abs acos all any asin atan atan2 ceil ceildiv comm_reducer const cos cosh div erf exp floor floordiv floormod
    fmod if_then_else indexdiv indexmod isfinite isinf isnan log log1p log2 log10 max max_value min min_value power
    round rsqrt sigmoid sin sinh sqrt sum tan tanh trunc truncdiv truncmod
"""
SPECIAL = """
    asinh acosh atanh cbrt sinc erfc erfinv gamma loggamma digamma polygamma besselj bessely besseli besselk
"""
MODULES = {
    tecomp: TOP,
    te: LANGUAGE + SPECIAL,
    te.schedule: "AutoInlineInjective",
    ops: OPS_AND_TOPI + ONLY_OPS + SPECIAL + "arcsinh arccosh arctanh",
    ops.nn: "attention avg_pool2d conv2d cross_entropy dropout gelu layer_norm log_softmax max_pool2d relu softmax",
    topi: OPS_AND_TOPI + "bitwise_not cast floor_mod full_like identity",
    topi.nn: "conv2d conv2d_nchw conv2d_nhwc dense log_softmax pad relu softmax",
    tecomp.tir: TIR,
    tecomp.nd: "NDArray array empty",
}
TENSOR = """
    T all any argmax argmin astype clip conj copy cumsum dtype flatten imag max mean min name ndim op prod ravel real
    reshape round shape size squeeze std sum swapaxes take transpose var
"""
SCALAR = "astype dtype imag name real var"


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_facades_hold_exactly_the_public_names(module):
    assert sorted(module.__all__) == sorted(MODULES[module].split())


def test_completion_offers_exactly_the_public_attributes():
    A = te.compute((3,), lambda i: i)
    for view, names in [
        (A, TENSOR),
        (A == A, TENSOR),
        (A.op, "axis body input_tensors name num_outputs output reduce_axis tag"),
        (A(0), SCALAR),
        (te.var("n"), SCALAR),
        (A.op.axis[0], f"{SCALAR} dom"),
        (te.reduce_axis((0, 3)), f"{SCALAR} dom"),
    ]:
        assert [name for name in dir(view) if not name.startswith("_")] == sorted(names.split())


def test_tvms_paths_lead_to_the_same_functions():
    assert tecomp.runtime.load_module is tecomp.load_module
    assert tecomp.tir.const is te.const


def test_the_version_is_the_distributions():
    assert tecomp.__version__ == metadata.version("tecomp")
