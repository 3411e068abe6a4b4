"""The layers of neural networks, with PyTorch's layouts and meanings."""

from tecomp.ops.nn.activations import gelu, relu
from tecomp.ops.nn.dropout import dropout
from tecomp.ops.nn.rows import attention, cross_entropy, layer_norm, log_softmax, softmax
from tecomp.ops.nn.windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "attention", "avg_pool2d", "conv2d", "cross_entropy", "dropout", "gelu", "layer_norm", "log_softmax", "max_pool2d",
    "relu", "softmax",
]  # fmt: skip
