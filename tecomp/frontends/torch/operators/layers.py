"""Products, softmax, attention and dropout."""

from __future__ import annotations

import functools
from typing import Any

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.rows import by_rows
from tecomp.frontends.torch.table import Call, operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import mapped
from tecomp.ops.nn.dropout import chances
from tecomp.ops.nn.rows import attended, masked_logits
from tecomp.ops.operands import stage
from tecomp.ops.products import matrix_product
from tecomp.ops.sizes import Needs, Size, same


def _widened(x: Tensor) -> Tensor:
    return ops.astype(x, dtypes.working(x.dtype))


def _product(call: Call, a: Tensor, b: Tensor, flips: tuple[bool, bool] = (False, False)) -> Tensor:
    return matrix_product(Needs(call.name), a, b, flips, dtypes.working(call.dtype))


@operator("mm bmm mv dot")
def product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return by_rows(lambda rows: _product(call, rows, b), a) if call.name == "mm" else _product(call, a, b)


@operator("addmm baddbmm")
def product_plus(call: Call, offset: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    def scaled(x: Tensor, gain: Any) -> Tensor:
        return x if isinstance(gain, int | float) and gain == 1 else ops.multiply(x, te.const(gain, x.dtype))

    def result(rows: Tensor) -> Tensor:
        total = scaled(_product(call, rows, b), alpha)
        return total if isinstance(beta, int | float) and beta == 0 else ops.add(total, scaled(_widened(offset), beta))

    return result(a) if offset.ndim > 1 else by_rows(result, a)


@operator("_softmax _log_softmax")
def softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    function = ops.nn.softmax if call.name == "_softmax" else ops.nn.log_softmax
    return function(ops.astype(x, call.dtype), dim) if x.ndim else ops.squeeze(function(ops.expand_dims(x, 0)))


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, of which a group of query heads may share each."""
    if same(x.shape[1], q.shape[1]):
        return x
    group = q.shape[1] // x.shape[1]
    return stage(x.name, (*q.shape[:2], *x.shape[2:]), lambda n, head, *i: x(n, head // group, *i))


def _scale(q: Tensor, scale: Any, dropout: Any) -> Any:
    if dropout:
        raise DefinitionError("dropout inside attention is not supported")
    return te.const(1 / te.sqrt(te.const(q.shape[-1], "float64")) if scale is None else scale, dtypes.working(q.dtype))


@operator("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call, q: Tensor, k: Tensor, v: Tensor, dropout: Any, causal: bool, *, attn_mask: Tensor | None, scale: Any
) -> list[Tensor]:
    """The result, and the logarithm of each row's sum, which is 0 for a row that sees no key."""
    parts = attended(q, _for_each_head(k, q), _for_each_head(v, q), attn_mask, causal, _scale(q, scale, dropout))
    logs = mapped("logsumexp", lambda top, x: te.if_then_else(x == 0, 0, top + te.log(x)), parts.peak, parts.totals)
    return [parts.result, logs]


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    call: Call,
    head: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    logs: Tensor,
    dropout: Any,
    causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: Any,
) -> list[Tensor]:
    keys, values, gain = _for_each_head(k, q), _for_each_head(v, q), _scale(q, scale, dropout)
    logits = masked_logits(_product(call, q, keys, (False, True)), gain, attn_mask, causal)
    weights = ops.exp(logits - ops.expand_dims(logs, -1))
    centre = ops.sum(_widened(head) * _widened(result), -1, keepdims=True)
    scores = weights * (_product(call, head, values, (False, True)) - centre) * gain

    def shared(x: Tensor) -> Tensor:
        if same(k.shape[1], q.shape[1]):
            return x
        return ops.sum(ops.reshape(x, (*k.shape[:2], q.shape[1] // k.shape[1], *x.shape[2:])), 2)

    by_key, by_value = _product(call, scores, q, (True, False)), _product(call, weights, head, (True, False))
    return [_product(call, scores, keys), shared(by_key), shared(by_value)]


@operator("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call, x: Tensor, width: Size, heads: Size, *rest: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls when it needs no gradients. A mask hides wherever it is not 0."""
    qkv, output, (uses_gelu, norm_first, eps) = rest[:2], rest[2:4], rest[4:7]
    first_norm, second_norm, widening, narrowing, (mask, mask_type) = zip(rest[7::2], rest[8::2], strict=True)
    if mask is not None:
        mask = ops.equal(ops.expand_dims(mask, (1, 2)) if mask_type == 1 and mask.ndim == 2 else mask, 0)

    def linear(y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return ops.add(ops.matmul(y, weight, transpose_b=True), bias)

    def attend(y: Tensor) -> Tensor:
        parts = ops.reshape(linear(y, *qkv), (*x.shape[:2], 3, heads, width // heads))
        q, k, v = [ops.swapaxes(parts[:, :, part], 1, 2) for part in range(3)]
        return linear(ops.reshape(ops.swapaxes(ops.nn.attention(q, k, v, mask=mask), 1, 2), x.shape), *output)

    def feed(y: Tensor) -> Tensor:
        return linear((ops.nn.gelu if uses_gelu else ops.nn.relu)(linear(y, *widening)), *narrowing)

    for block, (gain, bias) in ((attend, first_norm), (feed, second_norm)):
        norm = functools.partial(ops.nn.layer_norm, weight=gain, bias=bias, eps=eps)
        x = ops.add(x, block(norm(x))) if norm_first else norm(ops.add(x, block(x)))
    return x


@operator("native_dropout")
def dropout(call: Call, x: Tensor, rate: Any, train: bool | None) -> list[Tensor]:
    if train is False:
        return [x, ops.ones(call.shape, "bool")]
    kept = chances(call.shape, call.seed(), 1 - rate)
    gain = te.const(te.if_then_else(rate == 1, 0.0, 1 / (1 - te.const(rate, "float64"))), dtypes.working(call.dtype))
    return [_widened(x) * kept * gain, kept]


@operator("bernoulli.p")
def bernoulli(call: Call, like: Tensor, chance: Any, *, generator: Any) -> Tensor:
    if generator is not None:
        raise DefinitionError("only PyTorch's default generator is supported")
    return chances(call.shape, call.seed(), chance)
