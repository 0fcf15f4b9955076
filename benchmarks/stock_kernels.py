"""The kernels of `jax.experimental.pallas.ops.tpu`, as they are: their cycles and their errors.

Each runs on `server`, and is compared with a reference on CPU. The all-gather takes four chips.
"""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

os.environ.update(NPU_TARGET="server", NPU_CHIPS="4")

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu import (
    all_gather,
    example_kernel,
    flash_attention,
    matmul,
    megablox,
)
from jax.experimental.pallas.ops.tpu import paged_attention as paged
from jax.experimental.pallas.ops.tpu import ragged_paged_attention as ragged
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.experimental.pallas.ops.tpu.paged_attention import util as paged_util
from jax.experimental.pallas.ops.tpu.random import philox, threefry

import libnpu

# The kernel, its reference, and their arguments.
Case = tuple[Callable[..., Any], Callable[..., Any], tuple[Any, ...]]
# Of the largest result. The operands are bf16, and so are the weights of attention.
TOLERANCE = 0.02

_random = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return _random.standard_normal(shape, np.float32).astype(jnp.bfloat16)


def causal(q: Any, k: Any, v: Any) -> Any:
    q, k, v = (jnp.moveaxis(x.astype(jnp.float32), -3, -2) for x in (q, k, v))
    return jnp.moveaxis(jax.nn.dot_product_attention(q, k, v, scale=1, is_causal=True), -2, -3)


def heads(*shape: int) -> tuple[Any, ...]:
    return normal(*shape) / 8, normal(*shape), normal(*shape)


def flash() -> Case:
    return (
        functools.partial(flash_attention.flash_attention, causal=True),
        causal,
        heads(1, 4, 512, 128),
    )


def splashed() -> Case:
    mask = splash.MultiHeadMask([splash.CausalMask((512, 512))] * 4)
    return lambda *x: splash.make_splash_mha_single_device(mask)(*x), causal, heads(4, 512, 128)


def gradients(make: Callable[[], Case]) -> Case:
    *functions, arguments = make()

    def gradient(f: Callable[..., Any]) -> Callable[..., Any]:
        return jax.grad(lambda *x: jnp.sin(f(*x).astype(jnp.float32)).sum(), range(len(arguments)))

    return gradient(functions[0]), gradient(functions[1]), arguments


def paged_attention() -> Case:
    def reference(q: Any, k: Any, v: Any, lengths: Any, pages: Any) -> Any:
        k, v = (
            x[:, pages].reshape(2, 4, -1, 128).swapaxes(0, 1).astype(jnp.float32) for x in (k, v)
        )
        return paged_util.grouped_query_attention_reference(q.astype(jnp.float32), k, v, lengths)

    pages = _random.permutation(64).reshape(4, 16).astype(np.int32)
    caches = normal(2, 64, 32, 128), normal(2, 64, 32, 128)
    arguments = normal(4, 8, 128) / 8, *caches, np.int32([512, 1, 130, 300]), pages
    return functools.partial(paged.paged_attention, pages_per_compute_block=4), reference, arguments


def ragged_paged_attention() -> Case:
    pages = _random.permutation(48).reshape(3, 16).astype(np.int32)
    tables = np.int32([100, 256, 37]), pages, np.int32([0, 1, 33, 64]), np.int32([3])
    kernel = ragged.ragged_paged_attention
    return (
        kernel,
        ragged.ref_ragged_paged_attention,
        (normal(64, 8, 128) / 8, normal(48, 16, 4, 128), *tables),
    )


def grouped() -> Case:
    sizes = np.int32([100, 0, 284, 128])
    reference = functools.partial(jax.lax.ragged_dot, preferred_element_type=jnp.float32)
    arguments = normal(512, 256) / 16, normal(4, 256, 256)
    return lambda *x: megablox.gmm(*x, sizes), lambda *x: reference(*x, sizes), arguments


def product() -> Case:
    kernel = functools.partial(matmul.matmul, block_shape=(256, 256))
    return kernel, jnp.matmul, (normal(512, 512), normal(512, 512))


def gathered() -> Case:
    mesh = jax.sharding.Mesh(np.array(jax.devices("npu")), ("x",))
    x = jax.device_put(normal(1024, 128), jax.NamedSharding(mesh, jax.P("x")))
    return functools.partial(all_gather.all_gather, mesh=mesh, axis_name="x"), np.asarray, (x,)


def threefry_bits() -> Case:
    def draw(impl: Any, seed: Any) -> Any:
        return jax.random.uniform(jax.random.key(seed, impl=impl), (256, 256))

    ours, theirs = (functools.partial(draw, impl) for impl in (threefry.plthreefry_prng_impl, None))
    return ours, theirs, (np.int32(7),)


def philox_bits() -> Case:
    def reference(key: Any) -> Any:
        count = jnp.arange(256 * 256, dtype=jnp.uint32).reshape(256, 256)
        zeros = jnp.zeros_like(count)
        words = philox.philox_4x32(zeros, count, zeros, zeros, *key)
        return words[0] ^ words[1]

    return (
        lambda key: philox.philox_random_bits(key, 32, (256, 256)),
        reference,
        (np.uint32([1, 2]),),
    )


CASES: dict[str, Callable[[], Case]] = {
    "flash_attention": flash,
    "flash_attention_gradients": lambda: gradients(flash),
    "splash_attention": splashed,
    "splash_attention_gradients": lambda: gradients(splashed),
    "paged_attention": paged_attention,
    "ragged_paged_attention": ragged_paged_attention,
    "megablox": grouped,
    "megablox_gradients": lambda: gradients(grouped),
    "matmul": product,
    "all_gather": gathered,
    "threefry": threefry_bits,
    "philox": philox_bits,
    "example_kernel": lambda: (example_kernel.double, lambda x: 2 * x, (normal(8, 128),)),
}


def measure(name: str) -> tuple[int, float]:
    """Its cycles, and its largest error as a share of the largest result."""
    kernel, reference, arguments = CASES[name]()
    npu = jax.devices("npu")[0]
    placed = [
        x if isinstance(x, jax.Array) and x.committed else jax.device_put(x, npu) for x in arguments
    ]
    with libnpu.profile() as profile:
        got = jax.tree.leaves(jax.jit(kernel)(*placed))
    pairs = zip(got, jax.tree.leaves(reference(*arguments)), strict=True)
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in map(np.float64, pairs)]
    return profile.report.cycles, float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CASES, help=", ".join(CASES))
    failures = 0
    for name in parser.parse_args().names:
        cycles, error = measure(name)
        failures += not error <= TOLERANCE
        print(f"{name:<28} {cycles:>10,} cycles, error {error:.1e}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
