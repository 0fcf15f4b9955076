"""Whole networks in bf16, each as a function and the shapes of its arguments."""

from typing import Any

import jax
import jax.numpy as jnp
from irregular import Program
from jax import lax
from models import shaped

Weights = dict[str, Any]


def bert(layers: int, width: int, tokens: int) -> Program:
    """BERT's encoder, with heads of 64, on one sequence."""

    def dense(x: jax.Array, w: Weights, name: str) -> jax.Array:
        kernel, bias = w[name]
        return x @ kernel + bias

    def normalize(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
        return (
            jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-12).astype(x.dtype) * gain + bias
        )

    def encode(weights: list[Weights], x: jax.Array) -> jax.Array:
        for w in weights:
            q, k, v = (dense(x, w, name).reshape(tokens, -1, 64) for name in "qkv")
            mixed = jax.nn.dot_product_attention(q, k, v, implementation="xla").reshape(x.shape)
            x = normalize(x + dense(mixed, w, "out"), *w["attention_norm"])
            x = normalize(x + dense(jax.nn.gelu(dense(x, w, "up")), w, "down"), *w["mlp_norm"])
        return x

    layer = {
        **dict.fromkeys(["q", "k", "v", "out"], (shaped(width, width), shaped(width))),
        **dict.fromkeys(["attention_norm", "mlp_norm"], (shaped(width), shaped(width))),
        "up": (shaped(width, 4 * width), shaped(4 * width)),
        "down": (shaped(4 * width, width), shaped(width)),
    }
    return encode, ([layer] * layers, shaped(tokens, width))


def resnet50(batch: int) -> Program:
    """On images of 224 x 224, with each batch norm folded into its convolution."""

    def filters(size: int, inputs: int, outputs: int) -> Weights:
        return {"kernel": shaped(size, size, inputs, outputs), "bias": shaped(outputs)}

    def convolve(x: jax.Array, w: Weights, stride: int = 1) -> jax.Array:
        layout = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, w["kernel"], (stride, stride), "SAME", None, None, layout)
        return y + w["bias"]

    def bottleneck(x: jax.Array, w: Weights, stride: int) -> jax.Array:
        y = jax.nn.relu(convolve(x, w["reduce"]))
        y = jax.nn.relu(convolve(y, w["window"], stride))
        skipped = convolve(x, w["project"], stride) if "project" in w else x
        return jax.nn.relu(convolve(y, w["expand"]) + skipped)

    def classify(weights: Weights, x: jax.Array) -> jax.Array:
        x = jax.nn.relu(convolve(x, weights["stem"], 2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for w, stride in zip(weights["blocks"], strides):
            x = bottleneck(x, w, stride)
        return x.mean((1, 2)) @ weights["head"]

    blocks, strides, channels = [], [], 64
    for stage, count in enumerate([3, 4, 6, 3]):
        width = 64 << stage
        strides += [2 if stage else 1] + [1] * (count - 1)
        for _ in range(count):
            block = {
                "reduce": filters(1, channels, width),
                "window": filters(3, width, width),
                "expand": filters(1, width, 4 * width),
            }
            if channels != 4 * width:
                block["project"] = filters(1, channels, 4 * width)
            blocks.append(block)
            channels = 4 * width
    weights = {"stem": filters(7, 3, 64), "blocks": blocks, "head": shaped(channels, 1000)}
    return classify, (weights, shaped(batch, 224, 224, 3))


def gru(steps: int, batch: int, width: int) -> Program:
    """One layer of gated recurrent units."""

    def run(w_input: jax.Array, w_state: jax.Array, sequence: jax.Array) -> jax.Array:
        def step(h: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            new, old = jnp.split(x @ w_input, 3, 1), jnp.split(h @ w_state, 3, 1)
            reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            h = keep * h + (1 - keep) * jnp.tanh(new[2] + reset * old[2])
            return h, h

        return lax.scan(step, jnp.zeros_like(sequence[0]), sequence)[1]

    weights = shaped(width, 3 * width)
    return run, (weights, weights, shaped(steps, batch, width))
