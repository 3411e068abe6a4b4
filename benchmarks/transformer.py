"""How long a model keeps its user waiting: the first call of an 8-layer transformer, and its stalls at other shapes."""

import time

import numpy as np

import tecomp

LAYERS, WIDTH, HEADS, HIDDEN = 8, 128, 4, 512
FIRST = (2, 32)  # batch and length
LATER = [(batch, length) for length in (3, 12, 13, 40, 64, 129, 260) for batch in (1, 6)]


def normalized(x, scale, shift):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * scale + shift


def attention(x, layer):
    batch, length, width = x.shape

    def heads(name: str):
        projected = x @ layer[name] + layer[f"{name}_bias"]
        return projected.reshape(batch, length, HEADS, width // HEADS).transpose(0, 2, 1, 3)

    scores = heads("query") @ heads("key").transpose(0, 1, 3, 2) * (WIDTH // HEADS) ** -0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = weights / weights.sum(axis=-1, keepdims=True) @ heads("value")
    return mixed.transpose(0, 2, 1, 3).reshape(batch, length, width) @ layer["out"] + layer["out_bias"]


def transformer(x, layers):
    for layer in layers:
        x = x + attention(normalized(x, layer["scale1"], layer["shift1"]), layer)
        h = normalized(x, layer["scale2"], layer["shift2"]) @ layer["up"] + layer["up_bias"]
        x = x + 0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h * h * h))) @ layer["down"] + layer["down_bias"]
    return x


def random_layer(rng):
    shapes = dict.fromkeys(("query", "key", "value", "out"), (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    shapes |= dict.fromkeys(("scale1", "shift1", "scale2", "shift2"), (WIDTH,))
    return {name: rng.standard_normal(shape, np.float32) / np.float32(WIDTH**0.5) for name, shape in shapes.items()}


def stall(model, x, layers):
    """By how much the first call at this shape is slower than the second."""
    times = [time.process_time()]
    for _ in range(2):
        result = model(x, layers)
        times.append(time.process_time())
    np.testing.assert_allclose(result, transformer(x, layers), rtol=1e-3, atol=1e-3)
    return max(2 * times[1] - times[0] - times[2], 0)


def first_calls():
    """The stall at each shape in turn, in CPU seconds."""
    rng, model = np.random.default_rng(0), tecomp.jit(transformer)
    layers = [random_layer(rng) for _ in range(LAYERS)]
    for shape in (FIRST, *LATER):
        yield stall(model, rng.standard_normal((*shape, WIDTH), np.float32), layers)
