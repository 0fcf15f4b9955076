"""The cycles of 8-bit products, and of decoding with quantised weights, on `server`."""

import jax
import jax.numpy as jnp
from jax import lax
from models import shaped

import libnpu

LAYERS, WIDTH, HIDDEN, KEY_HEADS, DEPTH, CONTEXT, GROUP = 2, 4096, 14336, 8, 128, 128, 128


def int8(k, n):
    return shaped(LAYERS, k, n, dtype=jnp.int8), shaped(LAYERS, n)


def int4(k, n):
    return shaped(LAYERS, k // GROUP, GROUP, n, dtype=jnp.int4), shaped(LAYERS, k // GROUP, 1, n)


def int4_flat(k, n):
    return shaped(LAYERS, k, n, dtype=jnp.int4), shaped(LAYERS, k // GROUP, n)


def int4_transposed(k, n):
    return shaped(LAYERS, n, k // GROUP, GROUP, dtype=jnp.int4), shaped(LAYERS, n, k // GROUP, 1)


def expand(w, scale):
    return w.astype(scale.dtype) * scale


# name: (the types of a [k, n] matrix in each layer, and its product with x)
FORMATS = {
    "bf16": (lambda k, n: (shaped(LAYERS, k, n),), lambda x, w: x @ w),
    "int8, scaled before": (int8, lambda x, w, s: x @ expand(w, s)),
    "int8, scaled after": (int8, lambda x, w, s: x @ w.astype(x.dtype) * s),
    "int4, [groups, 128, n]": (int4, lambda x, w, s: x @ expand(w, s).reshape(x.shape[-1], -1)),
    "int4, scales repeated": (int4_flat, lambda x, w, s: x @ expand(w, s.repeat(GROUP, 0))),
    "int4, [n, groups, 128]": (
        int4_transposed,
        lambda x, w, s: x @ expand(w, s).reshape(len(w), -1).T,
    ),
}


def decode(types, times):
    """One token through Llama-3-8B's layers."""

    def norm(x, gain):
        y = x.astype(jnp.float32)
        return (y * lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * gain

    def layer(x, w):
        h = norm(x, w["gain"])
        q = times(h, *w["q"]).reshape(KEY_HEADS, -1, DEPTH)
        fresh = [times(h, *w[name]).reshape(1, KEY_HEADS, DEPTH) for name in "kv"]
        keys, values = (jnp.concatenate(pair) for pair in zip(w["cache"], fresh, strict=True))
        scores = jnp.einsum("hgd,shd->hgs", q, keys, preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(scores * DEPTH**-0.5).astype(x.dtype)
        x += times(jnp.einsum("hgs,shd->hgd", weights, values).reshape(x.shape), *w["o"])
        h = norm(x, w["gain"])
        return x + times(jax.nn.silu(times(h, *w["gate"])) * times(h, *w["up"]), *w["down"]), fresh

    w = {name: types(WIDTH, WIDTH) for name in "qo"}
    w |= {name: types(WIDTH, KEY_HEADS * DEPTH) for name in "kv"}
    w |= {"gate": types(WIDTH, HIDDEN), "up": types(WIDTH, HIDDEN), "down": types(HIDDEN, WIDTH)}
    w |= {"gain": shaped(LAYERS, WIDTH), "cache": [shaped(LAYERS, CONTEXT, KEY_HEADS, DEPTH)] * 2}
    return libnpu.estimate(lambda x, w: lax.scan(layer, x, w), shaped(1, WIDTH), w, target="server")


def product(dtype):
    total = jnp.int32 if jnp.issubdtype(dtype, jnp.integer) else jnp.float32
    x = shaped(4096, 4096, dtype=dtype)
    return libnpu.estimate(
        lambda a, b: jnp.matmul(a, b, preferred_element_type=total), x, x, target="server"
    )


def show(title, reports):
    print(title)
    baseline = next(iter(reports.values())).cycles
    for name, report in reports.items():
        print(
            f"  {name:24}{report.cycles:12,} cycles {report.cycles / baseline:6.3f}x"
            f"{report.hbm_bytes / 1e6:8.1f} MB moved"
        )


if __name__ == "__main__":
    names = "bfloat16", "int8", "float8_e4m3fn", "float8_e5m2"
    show("A product of 4096 cubed", {name: product(jnp.dtype(name)) for name in names})
    show("Decoding", {name: decode(*formats) for name, formats in FORMATS.items()})
