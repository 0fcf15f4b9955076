"""The programs that the benchmarks run. Each builder gives a function and its arguments' shapes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def shaped(*shape, dtype=jnp.bfloat16):
    return jax.ShapeDtypeStruct(shape, dtype)


def random_like(shapes):
    rng = np.random.default_rng(0)

    def sample(spec):
        fan_in = spec.size // spec.shape[-1]
        return (rng.standard_normal(spec.shape, np.float32) / fan_in**0.5).astype(spec.dtype)

    return jax.tree.map(sample, shapes)


def matmul(m, k, n, dtype=jnp.bfloat16):
    total = jnp.int32 if dtype == jnp.int8 else dtype
    operands = shaped(m, k, dtype=dtype), shaped(k, n, dtype=dtype)
    return lambda a, b: lax.dot(a, b, preferred_element_type=total), operands


def softmax(rows, columns):
    return jax.nn.softmax, (shaped(rows, columns, dtype=jnp.float32),)


def decoder(layers, width, hidden, heads, kv_heads, batch, tokens, context=0, dtype=jnp.bfloat16):
    """Llama's layers, unrolled. With a context, each also attends to a cache of that length."""
    depth = width // heads

    def normalize(x, gain):
        scale = lax.rsqrt(jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True) + 1e-6)
        return (x * scale).astype(dtype) * gain

    def layer(x, w):
        h = normalize(x, w["attention_gain"])
        q, k, v = ((h @ w[name]).reshape(batch, tokens, -1, depth) for name in "qkv")
        if context:
            k, v = jnp.concatenate([w["keys"], k], 1), jnp.concatenate([w["values"], v], 1)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=not context, implementation="xla")
        x += mixed.reshape(x.shape) @ w["out"]
        h = normalize(x, w["mlp_gain"])
        return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]

    def forward(weights, x):
        for w in weights:
            x = layer(x, w)
        return x

    shapes = {
        **dict.fromkeys(["attention_gain", "mlp_gain"], (width,)),
        **dict.fromkeys(["q", "out"], (width, width)),
        **dict.fromkeys(["k", "v"], (width, kv_heads * depth)),
        **dict.fromkeys(["gate", "up"], (width, hidden)),
        **dict.fromkeys(["keys", "values"] if context else [], (batch, context, kv_heads, depth)),
        "down": (hidden, width),
    }
    weights = {name: shaped(*shape, dtype=dtype) for name, shape in shapes.items()}
    return forward, ([weights] * layers, shaped(batch, tokens, width, dtype=dtype))


def llama_8b(layers, batch, tokens, context=0):
    return decoder(layers, 4096, 14336, 32, 8, batch, tokens, context)


def conv_net(batch, size, widths, dtype=jnp.bfloat16):
    """Pairs of 3x3 convolutions, the first of each with stride 2."""

    def forward(filters, x):
        for number, w in enumerate(filters):
            strides = (1, 1) if number % 2 else (2, 2)
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.nn.relu(lax.conv_general_dilated(x, w, strides, "SAME", None, None, layout))
        return x.mean((1, 2))

    channels = [3, *np.repeat(widths, 2).tolist()]
    filters = [shaped(3, 3, *channels[i : i + 2], dtype=dtype) for i in range(len(channels) - 1)]
    return forward, (filters, shaped(batch, size, size, 3, dtype=dtype))


def gradient_of(forward, shapes):
    return jax.grad(lambda w, x: jnp.square(forward(w, x).astype(jnp.float32)).sum()), shapes
