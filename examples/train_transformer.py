"""Train a small transformer on the NPU to continue counting, and report what it cost."""

import argparse
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import libnpu

VOCABULARY, WIDTH, HEADS, LAYERS = 32, 128, 4, 2
BATCH, LENGTH = 8, 32
LEARNING_RATE, MOMENTUM = 0.1, 0.8


def initial_params(rng):
    def matrix(rows, columns):
        return rng.normal(0, rows**-0.5, (rows, columns)).astype(np.float32)

    def layer():
        return {
            "qkv": matrix(WIDTH, 3 * WIDTH),
            "out": matrix(WIDTH, WIDTH),
            "up": matrix(WIDTH, 4 * WIDTH),
            "down": matrix(4 * WIDTH, WIDTH),
        }

    return {
        "tokens": matrix(VOCABULARY, WIDTH),
        "positions": matrix(LENGTH, WIDTH),
        "layers": [layer() for _ in range(LAYERS)],
        "head": matrix(WIDTH, VOCABULARY),
    }


def random_batch(rng):
    """Returns sequences that count up by 1, 2 or 3 from anywhere."""
    starts, strides = rng.integers(0, VOCABULARY, (BATCH, 1)), rng.integers(1, 4, (BATCH, 1))
    return ((starts + strides * np.arange(LENGTH + 1)) % VOCABULARY).astype(np.int32)


def normalise(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


@jax.named_scope("attention")
def attention(layer, x):
    projected = (normalise(x) @ layer["qkv"]).reshape(BATCH, LENGTH, 3, HEADS, -1)
    mixed = jax.nn.dot_product_attention(*jnp.unstack(projected, axis=2), is_causal=True)
    return mixed.reshape(x.shape) @ layer["out"]


@jax.named_scope("mlp")
def mlp(layer, x):
    return jax.nn.gelu(normalise(x) @ layer["up"]) @ layer["down"]


def cross_entropy(params, batch):
    with jax.named_scope("embedding"):
        x = params["tokens"][batch[:, :-1]] + params["positions"]
    for layer in params["layers"]:
        x += attention(layer, x)
        x += mlp(layer, x)
    with jax.named_scope("loss"):
        log_likelihoods = jax.nn.log_softmax(normalise(x) @ params["head"])
        return -(log_likelihoods * jax.nn.one_hot(batch[:, 1:], VOCABULARY)).sum(-1).mean()


@partial(jax.jit, donate_argnames=("params", "velocity"))
def train_step(params, velocity, batch):
    loss, gradients = jax.value_and_grad(cross_entropy)(params, batch)
    with jax.named_scope("update"):
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
        params = jax.tree.map(lambda p, v: p - LEARNING_RATE * v, params, velocity)
    return params, velocity, loss


def train(steps, device):
    """Yields the loss of each step."""
    rng = np.random.default_rng(0)
    params = initial_params(rng)
    params, velocity = jax.device_put((params, jax.tree.map(np.zeros_like, params)), device)
    for _ in range(steps):
        params, velocity, loss = train_step(params, velocity, random_batch(rng))
        yield float(loss)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a timeline for Perfetto")
    args = parser.parse_args()

    with libnpu.profile(trace=args.trace) as profile:
        for step, loss in enumerate(train(args.steps, jax.devices("npu")[0]), start=1):
            print(f"step {step:2}  loss {loss:.4f}")
    print(f"\n{profile.report}")
    if args.trace:
        print(f"\nOpen {args.trace} at https://ui.perfetto.dev to see the timeline.")


if __name__ == "__main__":
    main()
