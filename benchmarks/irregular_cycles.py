"""The cycles of masked attention, a recurrent network, ragged products, scatters and sorts."""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import networks
from jax import lax
from models import shaped

import libnpu

f32, i32 = partial(shaped, dtype=jnp.float32), partial(shaped, dtype=jnp.int32)
attention = partial(jax.nn.dot_product_attention, implementation="xla")
HEADS = (shaped(8192, 8, 128),) * 3

CASES = {
    "attention": (attention, HEADS),
    "attention, causal": (partial(attention, is_causal=True), HEADS),
    "attention, window of 512": (partial(attention, local_window_size=(511, 0)), HEADS),
    "GRU, 256 steps": networks.gru(256, 32, 512),
    "ragged_dot": (lax.ragged_dot, (shaped(16384, 2048), shaped(64, 2048, 1024), i32(64))),
    "segment_sum": (
        partial(jax.ops.segment_sum, num_segments=100_000),
        (f32(2**20, 128), i32(2**20)),
    ),
    "bincount": (partial(jnp.bincount, length=100_000), (i32(2**20),)),
    "sort f32[32, 128256]": (jnp.sort, (f32(32, 128_256),)),
    "sort i32[32, 128256]": (jnp.sort, (i32(32, 128_256),)),
    "sort f32[1000000]": (jnp.sort, (f32(1_000_000),)),
    "sort f32[65536, 64]": (jnp.sort, (f32(65536, 64),)),
    "argsort bf16[64, 50257]": (jnp.argsort, (shaped(64, 50257),)),
    "top 50 of f32[32, 128256]": (partial(lax.top_k, k=50), (f32(32, 128_256),)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="server")
    target = parser.parse_args().target
    for name, (fn, shapes) in CASES.items():
        cycles = libnpu.estimate(fn, *shapes, target=target).cycles
        print(f"{name:26} {cycles:12,} cycles", flush=True)


if __name__ == "__main__":
    main()
