"""The cycles of `libnpu.kernels` on `server`, beside those of the same function in plain JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from models import shaped

import libnpu
from libnpu import kernels


def attend(q, k, v, visible):
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(visible, scores * q.shape[-1] ** -0.5, -1e30))
    return weights.astype(v.dtype) @ v


def causal_attention(q, k, v):
    return attend(q, k, v, jnp.tri(q.shape[1], dtype=bool))


def gradient(fn):
    return lambda *args: jax.vjp(fn, *args)[1](args[0])


def paged_attention(q, k, v, lengths, pages):
    k, v = (x[:, pages].reshape(len(x), len(q), -1, x.shape[-1]).swapaxes(0, 1) for x in (k, v))
    visible = jnp.arange(k.shape[2]) < lengths[:, None, None, None]
    return attend(q.reshape(*k.shape[:2], -1, q.shape[-1]), k, v, visible).reshape(q.shape)


def rms_norm(x, gain):
    y = x.astype(jnp.float32)
    return (y * lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-6) * gain).astype(x.dtype)


def knowing(tables, fn):
    """A constant is known to an estimate, which can then follow the branches that depend on it."""
    return lambda *args: fn(*args, *tables)


def main():
    cycles = partial(libnpu.estimate, target="server")
    qkv = [shaped(32, 4096, 128)] * 3
    pages = np.full(8, 2048, np.int32), np.arange(128, dtype=np.int32).reshape(8, 16)
    groups = (np.int32([700, 300, 512, 0, 1000, 560, 424, 600]),)
    flash = partial(kernels.flash_attention, causal=True)
    cases = {
        "flash_attention": (flash, causal_attention, qkv),
        "with its gradient": (gradient(flash), gradient(causal_attention), qkv),
        "paged_attention": (
            knowing(pages, kernels.paged_attention),
            knowing(pages, paged_attention),
            [shaped(8, 32, 128), *[shaped(8, 128, 128, 128)] * 2],
        ),
        "grouped_matmul": (
            knowing(groups, kernels.grouped_matmul),
            knowing(groups, lax.ragged_dot),
            [shaped(4096, 4096), shaped(8, 4096, 4096)],
        ),
        "rms_norm": (kernels.rms_norm, rms_norm, [shaped(8192, 4096), shaped(4096)]),
    }
    print(f"{'':20}{'kernel':>12}{'plain JAX':>12}")
    for name, (kernel, plain, args) in cases.items():
        print(f"{name:20}{cycles(kernel, *args).cycles:12,}{cycles(plain, *args).cycles:12,}")

    sizes = dict.fromkeys(("block_q", "block_k"), (256, 512, 1024))
    best, report = kernels.tune(flash, *qkv, choices=sizes, target="server")
    print(f"flash_attention, tuned to {best}: {report.cycles:,}")


if __name__ == "__main__":
    main()
