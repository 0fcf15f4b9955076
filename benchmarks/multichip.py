"""Collectives and sharded models on many chips, from timing-only runs.

Each builder is a function of the chip count, so `npu sweep benchmarks/multichip.py:decode` works.
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from models import decoder

import libnpu

VOCABULARY = 128_256


def mesh_of(chips):
    return AbstractMesh((chips,), ("x",), axis_types=(AxisType.Auto,))


def sharded(spec, mesh, *axes):
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype, sharding=NamedSharding(mesh, P(*axes)))


def on_each(function, mesh):
    return jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)


def all_reduce(chips):
    """256 MiB of f32 on each chip."""
    x = sharded(jax.ShapeDtypeStruct((chips * 2**26,), jnp.float32), mesh_of(chips), "x")
    return on_each(lambda x: jax.lax.psum(x, "x"), mesh_of(chips)), (x,)


def tiny_all_reduce(chips):
    """One number on each chip."""
    x = sharded(jax.ShapeDtypeStruct((chips,), jnp.float32), mesh_of(chips), "x")
    return on_each(lambda x: jax.lax.psum(x, "x"), mesh_of(chips)), (x,)


def square(chips):
    mesh = mesh_of(chips)
    a = sharded(jax.ShapeDtypeStruct((chips * 5120, 5120), jnp.bfloat16), mesh, "x")
    return on_each(lambda a: a @ a, mesh), (a,)


def both(chips):
    """The all-reduce, beside a product that does not depend on it."""
    (reduce, (x,)), (multiply, (a,)) = all_reduce(chips), square(chips)
    return lambda x, a: (reduce(x), multiply(a)), (x, a)


def scan(chips, depth=16, width=4096):
    """A scan over layers, each of which gathers its sharded weights."""
    mesh = mesh_of(chips)
    x = sharded(jax.ShapeDtypeStruct((chips * width, width), jnp.bfloat16), mesh, "x")
    weights = sharded(jax.ShapeDtypeStruct((depth, width, width), x.dtype), mesh, None, "x")
    by_batch = partial(jax.lax.with_sharding_constraint, shardings=x.sharding)

    def forward(weights, x):
        layer = jax.checkpoint(lambda h, w: (by_batch(jnp.tanh(h @ w)), None))
        return jax.lax.scan(layer, x, weights)[0]

    return forward, (weights, x)


def scan_gradient(chips):
    forward, (weights, x) = scan(chips)
    gradient = jax.grad(lambda *args: forward(*args).astype(jnp.float32).sum())
    return jax.jit(gradient, out_shardings=weights.sharding), (weights, x)


def collective_matmul(chips, width=4096):
    """Each chip multiplies the rows that it holds, and passes them round a ring."""
    mesh, ring = mesh_of(chips), [(i, (i + 1) % chips) for i in range(chips)]
    x = sharded(jax.ShapeDtypeStruct((chips * width, width), jnp.bfloat16), mesh, "x")

    def multiply(x, w):
        def step(_, state):
            held = jax.lax.ppermute(state[0], "x", ring)
            return held, state[1] + held @ w

        return jax.lax.fori_loop(1, chips, step, (x, x @ w))[1]

    return on_each(multiply, mesh), (x, x)


def exchange(chips: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Each chip divides 4,096 rows evenly among all the chips."""
    mesh = mesh_of(chips)
    x = sharded(jax.ShapeDtypeStruct((chips * 4096, 4096), jnp.bfloat16), mesh, "x")
    return on_each(lambda x: jax.lax.all_to_all(x, "x", 0, 0, tiled=True), mesh), (x,)


def ragged_exchange(
    chips: int, rows: int = 4096, room: int = 4096
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Each chip divides its rows by sizes that are data, and has room to receive `room` rows."""
    mesh = mesh_of(chips)
    x, out = (jax.ShapeDtypeStruct((chips * n, 4096), jnp.bfloat16) for n in (rows, room))
    tables = [jax.ShapeDtypeStruct((chips * chips,), jnp.int32)] * 4
    arguments = tuple(sharded(spec, mesh, "x") for spec in (x, out, *tables))
    return on_each(partial(jax.lax.ragged_all_to_all, axis_name="x"), mesh), arguments


def decode(chips, batch=8, context=4096):
    """One token of Llama-3-70B, with tensor parallelism."""
    mesh = mesh_of(chips)
    forward, (layers, x) = decoder(80, 8192, 28672, 64, 8, batch, 1, context)
    axes = {
        **dict.fromkeys(["q", "k", "v", "gate", "up"], (None, "x")),
        **dict.fromkeys(["out", "down"], ("x",)),
        **dict.fromkeys(["keys", "values"], (None, None, "x")),
    }
    layers = [{k: sharded(w, mesh, *axes.get(k, ())) for k, w in each.items()} for each in layers]
    table = sharded(jax.ShapeDtypeStruct((VOCABULARY, x.shape[-1]), x.dtype), mesh, "x")

    def step(layers, embedding, head, tokens):
        return (forward(layers, embedding[tokens]) @ head.T).argmax(-1)

    tokens = sharded(jax.ShapeDtypeStruct((batch, 1), jnp.int32), mesh)
    return step, (layers, table, table, tokens)


def train(chips, tokens=2048, depth=32):
    """A step of Adam on Llama-3-8B, with weights, moments and the batch all sharded."""
    mesh = mesh_of(chips)
    forward, (layers, x) = decoder(depth, 4096, 14336, 32, 8, chips, tokens)
    table = jax.ShapeDtypeStruct((VOCABULARY, x.shape[-1]), x.dtype)

    def spread(w):
        axes = (None, "x") if w.shape[0] % chips else ("x",)
        return sharded(w.update(dtype=jnp.float32), mesh, *axes)

    params = jax.tree.map(spread, {"layers": layers, "embedding": table, "head": table})
    by_batch = partial(jax.lax.with_sharding_constraint, shardings=NamedSharding(mesh, P("x")))

    def loss(params, batch):
        params = jax.tree.map(lambda w: w.astype(x.dtype), params)
        h = by_batch(params["embedding"][batch[:, :-1]])
        for layer in params["layers"]:
            h = by_batch(jax.checkpoint(forward)([layer], h))
        logits = by_batch(h @ params["head"].T).astype(jnp.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), batch[:, 1:, None], -1).mean()

    @partial(jax.jit, donate_argnums=(0, 1, 2))
    def step(params, mean, variance, batch):
        value, gradients = jax.value_and_grad(loss)(params, batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        variance = jax.tree.map(lambda v, g: 0.95 * v + 0.05 * g * g, variance, gradients)
        params = jax.tree.map(
            lambda w, m, v: w - 1e-4 * m / (jnp.sqrt(v) + 1e-8), params, mean, variance
        )
        return params, mean, variance, value

    batch = sharded(jax.ShapeDtypeStruct((chips, tokens + 1), jnp.int32), mesh, "x")
    return step, (params, params, params, batch)


RING, CUBE, SWITCH = {"link.torus": False}, {"link.dimensions": 3}, {"link.switch": True}
CASES = {
    "all-reduce-ring": (all_reduce, 8, RING),
    "all-reduce-torus": (all_reduce, 8, {}),
    "all-reduce-switch": (all_reduce, 8, SWITCH),
    "all-reduce-cube": (all_reduce, 64, CUBE),
    "all-reduce-pod": (all_reduce, 4096, {}),
    "tiny-torus": (tiny_all_reduce, 4096, {}),
    "tiny-cube": (tiny_all_reduce, 4096, CUBE),
    "tiny-switch": (tiny_all_reduce, 4096, SWITCH),
    "product": (square, 8, {}),
    "both-ring": (both, 8, RING),
    "both-torus": (both, 8, {}),
    "scan": (scan, 8, {}),
    "scan-gradient": (scan_gradient, 8, {}),
    "collective-matmul": (collective_matmul, 8, {}),
    "exchange": (exchange, 4, {}),
    "ragged": (ragged_exchange, 4, {}),
    "ragged-large-output": (partial(ragged_exchange, room=16384), 4, {}),
    "ragged-large-operand": (partial(ragged_exchange, rows=16384), 4, {}),
    "decode": (decode, 8, {}),
    "train": (train, 64, {}),
    "train-pod": (train, 4096, {}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--reports", action="store_true", help="print each whole report")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    for name in args.cases or CASES:
        build, chips, overrides = CASES[name]
        start, start_cpu = time.perf_counter(), time.process_time()
        fn, arguments = build(chips)
        report = libnpu.estimate(fn, *arguments, target=libnpu.load_target("server", overrides))
        print(
            f"{name:21}{report.cycles:>15,} cycles {report.exposed_communication_cycles:>13,} "
            f"exposed {report.hbm_peak_bytes / 2**30:5.1f} GiB a chip "
            f"{sum(link.bytes for link in report.links) / 2**20:13,.0f} MiB on links; host: "
            f"{time.perf_counter() - start:.0f} s, {time.process_time() - start_cpu:.0f} s of CPU, "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB",
            flush=True,
        )
        if args.reports:
            print(f"\n{report}\n")


if __name__ == "__main__":
    main()
