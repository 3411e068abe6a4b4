"""`torch.compile` with tecomp as its back end."""

import pkgutil
import tomllib

import pytest
import torch
from torch import nn

import tecomp
from tests.pytorch.layers import Function, agrees, check, floats, labels
from tests.support.pages import ROOT
from tests.support.processes import run_python


def compiled(function, dynamic=None, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=tecomp.torch_backend(**{"strict": True, **options}), dynamic=dynamic)


def test_the_entry_point_names_the_default_back_end():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert pkgutil.resolve_name(points["torch_dynamo_backends"]["tecomp"]) == tecomp.torch_backend()
    assert run_python("print('torch' in sys.modules)").split() == ["False"]


@pytest.mark.parametrize("name", ["transposed conv 1d", "embedding"])
def test_a_layer_agrees_with_pytorch(name):
    check(name, dynamic=False)


def test_a_small_cnn_trains_with_pytorchs_gradients():
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    net = Function(lambda net, x, y: nn.functional.cross_entropy(net(x), y), nn.Sequential(*layers, nn.Linear(36, 3)))
    agrees(net, [floats(4, 2, 6, 6), labels(3, 4)])


def test_a_small_transformer_trains_with_pytorchs_gradients_at_every_size():
    check("transformer", dynamic=True)


def test_a_result_shares_memory_just_where_pytorchs_does():
    x = torch.ones(3)
    same, tail, double, its_view = compiled(lambda x: (x - 0, x[1:], (y := x * 2), y[:1]))(x)
    same.zero_()
    assert x.tolist() == [1, 1, 1]
    tail.zero_()
    its_view.zero_()
    assert (x.tolist(), double.tolist()) == ([1, 0, 0], [0, 2, 2])


def test_writes_reach_the_inputs_through_views_and_overlaps():
    def update(a, b):
        a[1:, ::2] += 1
        a.T[0].mul_(3)
        return a.sum() + b

    x, y = floats(4, 5), floats(4, 5)
    torch.testing.assert_close(compiled(update)(x[::2], floats(5)), update(y[::2], floats(5)))
    with pytest.warns(tecomp.PerformanceWarning, match="as_strided_scatter"):
        torch.testing.assert_close(compiled(update, strict=False)(x[:3], x[1]), update(y[:3], y[1]))
    torch.testing.assert_close(x, y)


def test_results_have_pytorchs_strides():
    def function(x, y):
        return x + 1, (y.T * 2).sin(), y.expand(2, -1, -1) - 1

    inputs = floats(2, 3, 4, 5).contiguous(memory_format=torch.channels_last), floats(6, 8)[::2, 1:]
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), check_stride=True)


@pytest.mark.parametrize("freeze", [False, True])
def test_new_weights_count_unless_they_are_frozen(freeze):
    first, second, x = nn.Linear(20, 30), nn.Linear(20, 30), floats(3, 20)
    apply = compiled(lambda net, x: net(x), freeze=freeze)
    with torch.no_grad():
        old = first(x)
        torch.testing.assert_close([apply(first, x), apply(second, x)], [old, second(x)])
        first.load_state_dict(second.state_dict())
        torch.testing.assert_close(apply(first, x), old if freeze else second(x))


def test_a_parameter_that_the_graph_writes_is_not_frozen():
    weight = nn.Parameter(torch.ones(3))
    double = compiled(lambda: weight.mul_(2).sum(), freeze=True)
    with torch.no_grad():
        assert [double().item(), double().item()] == [6, 12]


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = torch.tensor([[[7.0, 7], [1, 7]]], requires_grad=True)
    compiled(nn.MaxPool2d(2))(x).sum().backward()
    assert x.grad.tolist() == [[[1, 0], [0, 0]]]


def test_an_operator_with_no_formula_runs_in_pytorch_unless_strict():
    def function(x):
        y = x.T * 2
        return y.sort().values.view(-1)[: y.shape[0]] + y.sum(), y.cumprod(0)

    with pytest.raises(tecomp.DefinitionError, match=r"aten.sort.*aten.cumprod"):
        compiled(function)(floats(1, 3))
    lenient = compiled(function, dynamic=True, strict=False)
    with pytest.warns(tecomp.PerformanceWarning, match="aten.sort"):
        torch.testing.assert_close(lenient(floats(1, 3)), function(floats(1, 3)))
    torch.testing.assert_close(lenient(floats(1, 6)), function(floats(1, 6)))


def test_sizes_that_data_decides():
    def function(x):
        return (x + 1)[x > 0].exp() * x.sum().item()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        lenient = compiled(function, strict=False)
        with pytest.warns(tecomp.PerformanceWarning, match="mask"):
            torch.testing.assert_close(lenient(floats(6)), function(floats(6)))
        assert lenient(-torch.ones(6)).shape == (0,)


def test_numbers_and_dtypes_are_promoted_as_in_pytorch():
    def function(i, h, k):
        return i / 2, i * k, i // -3, i > 2.5, h * 0.1 + h.double().sum(), h == 0.1, (i > 0).sum(), i.float() ** 0.5

    function_ = compiled(function, dynamic=True)
    for k in (3, 4):
        inputs = torch.tensor([0, 2, 3, 100], dtype=torch.int8), torch.tensor([0.1, 3], dtype=torch.bfloat16), k
        torch.testing.assert_close(function_(*inputs), function(*inputs))


def test_a_bad_index_is_an_index_error():
    with pytest.raises(IndexError):
        compiled(nn.Embedding(4, 2))(torch.tensor([1, -1]))


def test_dropout_follows_pytorchs_seed_and_its_gradient_has_the_same_mask():
    x, drop = torch.ones(100, 100, requires_grad=True), compiled(nn.Dropout(0.75))
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    first.sum().backward()
    assert first.unique().tolist() == [0, 4] and abs(first.mean() - 1) < 0.1 and torch.equal(x.grad, first)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first) and not torch.equal(first, second)


@pytest.mark.parametrize(("options", "causal"), [({}, False), ({"activation": "gelu", "norm_first": True}, True)])
def test_an_encoder_layer_with_no_gradients(options, causal):
    net, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval(), floats(2, 3, 8)
    masks = torch.ones(3, 3).triu(1).bool() if causal else None, torch.tensor([[0, 0, 1], [0, 1, 0]]).bool()
    with torch.no_grad():
        torch.testing.assert_close(compiled(net)(x, *masks), net(x, *masks))
