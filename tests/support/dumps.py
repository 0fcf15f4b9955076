"""Programs that between them use every part of a dump, and the edits that people make to one."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
from compiling import exchange
from jax import lax
from jax.experimental import io_callback
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import libnpu
from libnpu._jax.staging import stage
from npu_compiler import mlir
from npu_compiler.compilation import Compilation
from npu_compiler.job import Job

TINY = libnpu.load_target("tiny")
DOUBLE = """
.input x i32[8]
.output y i32[8]
.kernel double
.tile t 32
    coreid core
    bne   core, 0, done
    load  i32[8]@t, i32[8]@x
    vadd  i32[8]@t, i32[8]@t, i32[8]@t
    store i32[8]@y, i32[8]@t
done:
    halt
"""


def whole_numbers(*shape, dtype=np.float32):
    """Sums of these are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def layers(x, w, b):
    y = jnp.maximum(x @ w + b, 0)
    return (y.T @ y).sum(0), jnp.pad(y, 1)[::-1].max(1)


def control(x, n):
    def step(i, x):
        row = lax.cond(i % 2 == 0, lambda: x[i] + x.sum(0), lambda: -x[0])
        return lax.dynamic_update_index_in_dim(x, row, i + 1, 0)

    return lax.fori_loop(0, n, step, x)


def indexing(x, rows):
    pooled = lax.reduce_window(x, -np.inf, lax.max, (2, 3), (1, 2), "SAME")
    return x.at[rows].add(x[rows] * np.float32([1, 2, 3, 4, 5, 6])), pooled


def attention(q, k, v):
    return jax.nn.softmax(q @ k.T) @ v


def masked(q, k, v):
    visible = jnp.arange(len(k)) <= jnp.arange(len(q))[:, None]
    return jax.nn.softmax(jnp.where(visible, q @ k.T, -1e30)) @ v


def recurrence(h, w):
    return lax.fori_loop(0, 5, lambda _, h: jnp.clip(h @ w, -2, 2), h)


def spilling(x):
    y = (x + x[::-1]).T
    return (z := y * y[::-1]) - z[:, ::-1]


def irregular(x, w, sizes):
    y = lax.ragged_dot(x, w, sizes)
    return jax.ops.segment_sum(y, y[:, 0].astype(int) % 3, 3), jnp.sort(y.T)


def copying_grid(table, x):
    def kernel(table, x, y, rows, semaphore):
        pltpu.sync_copy(x, y)
        table[0] += 1
        pltpu.async_copy(
            x.at[pl.ds(table[0], table[1])], rows.at[pl.ds(0, table[1])], semaphore
        ).wait()
        y[3] = rows[0] * 2

    hbm, scratch = (
        pl.BlockSpec(memory_space=pl.ANY),
        [pltpu.VMEM((4, 8), x.dtype), pltpu.SemaphoreType.DMA],
    )
    spec = pltpu.PrefetchScalarGridSpec(1, (2,), [hbm], hbm, scratch)
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), grid_spec=spec)(table, x)


def grid(table, x):
    def kernel(table, x, y, total):
        total[...] = lax.fori_loop(0, table[pl.program_id(0)], lambda _, t: t + x[...], x[...])
        y[...] = total[...] @ x[...]

    picked = pl.BlockSpec((8, 8), lambda i, table: (table[i], 0))
    each, scratch = pl.BlockSpec((8, 8), lambda i, _: (i, 0)), [pltpu.VMEM((8, 8), x.dtype)]
    spec = pltpu.PrefetchScalarGridSpec(1, (table[0] + 2,), [picked], each, scratch)
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), grid_spec=spec)(table, x)


def listing(x):
    return libnpu.kernels.from_visa(DOUBLE)(x + 1)


def collectives(x):
    total = lax.psum(x @ x.T, "x")
    return total + lax.ppermute(x[:, :64], "x", [(0, 1), (1, 2)]) + lax.all_gather(x, "x").sum()


def callbacks(x):
    jax.debug.print("{}", x, ordered=True)
    return io_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x, ordered=True)


def constants(x):
    noise = np.random.default_rng(0).bytes(160)
    kinds = jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2, np.float16, np.complex64, np.uint16
    nans = np.uint32([0x7FC12345, 0xFF800001, 0x80000000]).view(np.float32)
    small = np.array([-8, 7, 1], jnp.int4), np.array([True, False, True]), np.zeros((0, 3), "f4")
    large = np.random.default_rng(1).integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    with jax.named_scope('größe "a\\b"\n{%0} // loc(#loc1) \U0001f600'):
        return -x, nans, nans[:1], large, *small, *(np.frombuffer(noise, kind) for kind in kinds)


def donation(z, x, row):
    return z * z, lax.dynamic_update_slice(x, row, (1, 0))


def empties(x, nothing):
    def step(i, carry):
        return carry[0] + 1, jnp.zeros_like(nothing)

    x, carried = lax.fori_loop(0, 3, step, (x, nothing[::-1]))
    return x, lax.cond(x[0] > 0, lambda: -carried, lambda: nothing), x[:0]


def registers(x, starts):
    parts = [lax.dynamic_slice(x, [s.reshape(())], [1]) for s in lax.split(starts, [1] * 100)]
    return lax.concatenate(parts + parts[::-1], 0)


# Each is a function and its arguments.
PROGRAMS = {
    "layers": (layers, whole_numbers(40, 70), whole_numbers(70, 24), whole_numbers(24)),
    "control": (control, whole_numbers(5, 300), np.int32(4)),
    "indexing": (indexing, whole_numbers(50, 6), np.int32([3, 1, 3])),
    "attention": (attention, whole_numbers(16, 8), whole_numbers(2000, 8), whole_numbers(2000, 8)),
    "masked": (masked, whole_numbers(48, 8), whole_numbers(48, 8), whole_numbers(48, 8)),
    "recurrence": (recurrence, whole_numbers(4, 32), whole_numbers(32, 32)),
    "spilling": (spilling, whole_numbers(200, 120)),
    "irregular": (irregular, whole_numbers(90, 8), whole_numbers(2, 8, 6), np.int32([50, 30])),
    "copying_grid": (copying_grid, np.int32([1, 2]), whole_numbers(24, 8)),
    "grid": (grid, np.int32([1, 2, 0]), whole_numbers(24, 8)),
    "listing": (listing, np.arange(8, dtype=np.int32)),
    "collectives": exchange(collectives, 4, 64, 96),
    "callbacks": (callbacks, whole_numbers(3)),
    "constants": (constants, whole_numbers(2)),
    "donation": (
        donation,
        whole_numbers(3, 4, dtype=np.complex64),
        whole_numbers(6, 5),
        whole_numbers(1, 5),
    ),
    "empties": (empties, whole_numbers(4), whole_numbers(0, 3)),
    "registers": (registers, whole_numbers(200), np.arange(100, dtype=np.int32)),
}
TEXTS = {
    "layouts": """
func.func @main(%x: tensor<2x3xcomplex<f32>> {mhlo.layout_mode = "{0,1}"}, %t: !stablehlo.token)
    -> (tensor<2x3xcomplex<f32>> {mhlo.layout_mode = "{0,1}"}, !stablehlo.token) {
  %0 = stablehlo.negate %x : tensor<2x3xcomplex<f32>>
  return %0, %t : tensor<2x3xcomplex<f32>>, !stablehlo.token
}""",
    "quantized": """
!q = tensor<4x!quant.uniform<i8:f32, 0.1:3>>
func.func @main(%x: !q) -> (!q, tensor<4xf32>) {
  %0 = stablehlo.add %x, %x : !q
  %1 = stablehlo.uniform_dequantize %0 : (!q) -> tensor<4xf32>
  return %0, %1 : !q, tensor<4xf32>
}""",
}


@functools.cache
def stablehlo_of(name):
    if name in TEXTS:
        return TEXTS[name].encode()
    fn, *args = PROGRAMS[name]
    donated = (0, 1) if fn is donation else ()
    return stage(jax.jit(fn, keep_unused=True, donate_argnums=donated), args, {}).module


@functools.cache
def dumps_of(program):
    """By the pass that each follows."""
    with mlir.context():
        compilation, dumps = Compilation(program, Job(TINY), []), {}
        for step in compilation.remaining():
            dumps[compilation.after] = compilation.text()
            compilation.run(step)
    return dumps


_NUMBER = r"(?<![\w%#\"])-?\d+(?![\d\"])"
_FIELD = r"\b\w+ = (?:\[[^\[\]]*\]|[^,{}\[\]]+)"


def _another(random, old, others):
    return random.choice(others)


def _number(random, old, others):
    n = int(old)
    return str(random.choice([0, 1, 2, -5, n - 1, n + 1, n * 2, n // 2, n + 64, 2**31, 2**62]))


def _dropped_or_added(random, old, others):
    return random.choice(["", random.choice(others) + old])


# What to look for, and what to put there, given what the dump has in such places.
EDITS = (
    (_NUMBER, _number),
    (_NUMBER, _number),
    (r"%\w+", _another),
    (r"\b(?:npu|stablehlo)\.[\w.]+", _another),
    (r"\bd\d\b|\btrue\b|\bfalse\b", _another),
    (r"(?<=[x<( ])(?:bf|f|i|ui)\d+\b", _another),
    (r'"[\w ]*"', _another),
    (rf"{_FIELD}, |, {_FIELD}", _dropped_or_added),
    (r"\b\w+(?= = )", lambda random, old, others: random.choice([old[:-1], *others])),
    (r"(?<=\[)-?\d+, |, -?\d+(?=\])", lambda random, old, others: random.choice(["", old * 2])),
    (r"%\w+, %\w+", lambda random, old, others: ", ".join(old.split(", ")[::-1])),
    (r".*\n", lambda random, old, others: random.choice(["", old * 2])),
    (r".*\n.*\n", lambda random, old, others: "".join(old.splitlines(True)[::-1])),
)


def edited(text, random):
    """With one change, away from its locations."""
    start = text.index("module ")
    end = text.rindex("\n}") + 1
    while True:
        pattern, change = random.choice(EDITS)
        if found := list(re.compile(pattern).finditer(text, start, end)):
            old = random.choice(found)
            new = change(random, old[0], [each[0] for each in found])
            return text[: old.start()] + new + text[old.end() :]
