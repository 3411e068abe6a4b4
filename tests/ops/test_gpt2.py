import runpy

import numpy as np

from tests.support.pages import ROOT


def test_the_example_generates_what_numpy_would_on_a_small_random_model():
    width, rng = 24, np.random.default_rng(0)
    config = {"n_embd": width, "n_head": 2, "n_layer": 1, "vocab_size": 50, "layer_norm_epsilon": 1e-5}
    layers = {
        "h.0.attn.c_attn": (width, 3 * width),
        "h.0.attn.c_proj": (width, width),
        "h.0.mlp.c_fc": (width, 4 * width),
        "h.0.mlp.c_proj": (4 * width, width),
        **dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], (width,)),
    }
    shapes = {"wte.weight": (50, width), "wpe.weight": (40, width)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    weights = {name: rng.normal(0, 0.5, shape).astype("float32") for name, shape in shapes.items()}
    example, prompt = runpy.run_path(ROOT / "examples" / "gpt2.py"), [3, 14, 15, 9, 26]
    ids = example["continued"](config, weights, prompt, 30)
    assert example["logits_with_numpy"](np.array(prompt + ids), config, weights).argmax(-1)[4:-1].tolist() == ids
