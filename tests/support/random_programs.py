"""Random JAX programs and random small chips.

Every value is a small whole number, so no order of summation can round.
"""

import math
import os
import random
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import libnpu

DTYPES = [jnp.float32, jnp.float32, jnp.bfloat16, jnp.float16, jnp.int32, jnp.int8, jnp.int16]
EXTENTS = [1, 2, 3, 4, 6, 8, 9, 12, 17, 24, 40, 67]
MAX_ELEMENTS = 30000


def random_shape(rng):
    shape = [rng.choice(EXTENTS) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4]))]
    return tuple(shape) if math.prod(shape) <= MAX_ELEMENTS else random_shape(rng)


def small(x, dtype=None):
    """Back to within 7 of zero, in a way that every bit of x affects."""
    return lax.rem(x.astype(jnp.int32), 8).astype(dtype or x.dtype)


def wide(x):
    return x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)


def matrix(x):
    """With at most 70 rows and 70 columns, so that its products with itself stay small."""
    return x.reshape(-1, x.shape[-1])[:70, :70]


def product(x, y):
    return small(jnp.matmul(x, y, preferred_element_type=wide(x).dtype), x.dtype)


class Program:
    """Each method whose name starts with op_ makes a new value from an old one."""

    def __init__(self, seed, values, depth=0):
        self.rng, self.values, self.depth = random.Random(seed), [*map(jnp.asarray, values)], depth

    def grow(self, count):
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        for _ in range(count):
            x = self.pick()
            op = self.rng.choice([*ops, self.op_binary, self.op_binary, self.op_normalize])
            y = op(x) if x.ndim else self.op_broadcast(x)
            if 0 < y.size <= MAX_ELEMENTS:
                self.values.append(y)
        return self.values

    def pick(self):
        return self.rng.choice(self.values[-2:] if self.rng.random() < 0.7 else self.values)

    def like(self, shape, dtype):
        fitting = [x for x in self.values if x.shape == tuple(shape)]
        x = self.rng.choice(fitting) if fitting and self.rng.random() < 0.8 else self.pick()
        return jnp.resize(x, tuple(shape)).astype(dtype)

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def index(self, *shape):
        return self.like(shape, jnp.int32) * self.rng.choice([1, 3])

    def trips(self):
        return self.rng.choice([3, abs(self.like((), jnp.int32)) % 4])

    def mask(self, rows, columns):
        """A function of the indices: causal, a band, blocks, a prefix or stripes."""
        i, j = (lax.broadcasted_iota(jnp.int32, (rows, columns), axis) for axis in (0, 1))
        offset, width = self.rng.choice([0, 0, -3, columns - rows]), self.rng.choice(EXTENTS[:9])
        masks = [
            lambda: j <= i + offset,
            lambda: i + offset < j,
            lambda: (j <= i) & (i - j < width),
            lambda: (j <= i + self.index()) | (j < width),
            lambda: i // width == j // width,
            lambda: j < self.index() + width,
            lambda: (i + j) % 3 > 0,
        ]
        return self.rng.choice([masks[0], *masks])()

    def window(self, extents):
        """Sizes, strides, padding, and the dilations of the operand and of the window."""
        sizes, strides, spread, dilation = (
            [self.rng.choice(choices) for _ in extents]
            for choices in ([1, 2, 3], [1, 1, 2, 3], [1, 1, 1, 1, 2], [1, 1, 2])
        )
        padding = []
        for extent, size, gap, step in zip(extents, sizes, spread, dilation):
            low, missing = self.rng.randrange(3), (size - 1) * step - (extent - 1) * gap
            padding.append((low, max(self.rng.randrange(3), missing - low)))
        return sizes, strides, padding, spread, dilation

    def op_unary(self, x):
        return self.rng.choice([jnp.abs, jnp.negative, jnp.sign])(x)

    def op_convert(self, x):
        return x.astype(self.rng.choice(DTYPES))

    def op_binary(self, x):
        y = self.like([n if self.rng.random() < 0.8 else 1 for n in x.shape], x.dtype)
        if self.rng.random() < 0.2:
            return jnp.where(x > y, -y, x)
        return small(self.rng.choice([jnp.add, jnp.subtract, jnp.multiply, jnp.maximum])(x, y))

    def op_iota(self, x):
        return small(wide(x) + lax.broadcasted_iota(jnp.int32, x.shape, self.axis(x)), x.dtype)

    def op_transpose(self, x):
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def op_reshape(self, x):
        shape, left = [], x.size
        for _ in range(self.rng.randrange(3)):
            shape.append(self.rng.choice([d for d in range(1, 70) if left % d == 0]))
            left //= shape[-1]
        return x.reshape(*shape, left)

    def op_broadcast(self, x):
        axis = self.rng.randrange(x.ndim + 1)
        shape = (*x.shape[:axis], self.rng.choice(EXTENTS), *x.shape[axis:])
        return jnp.broadcast_to(jnp.expand_dims(x, axis), shape) if x.ndim < 5 else x

    def op_slice(self, x):
        axis = self.axis(x)
        start = self.rng.randrange(x.shape[axis] // 2 + 1)
        return lax.slice_in_dim(x, start, None, self.rng.choice([1, 1, 2, 3]), axis)

    def op_reverse(self, x):
        return jnp.flip(x, self.axis(x))

    def op_pad(self, x):
        low, gap = self.rng.randrange(-1, 3), self.rng.choice([0, 0, 1])
        padding = [(low, 1, gap) if self.rng.random() < 0.5 else (0, 0, 0) for _ in x.shape]
        return lax.pad(x, self.rng.choice([x.dtype.type(3), self.like((), x.dtype)]), padding)

    def op_concatenate(self, x):
        return jnp.concatenate([x, self.like(x.shape, x.dtype)], self.axis(x))

    def op_dynamic_slice(self, x):
        axis = self.axis(x)
        return lax.dynamic_slice_in_dim(x, self.index(), self.rng.randint(1, x.shape[axis]), axis)

    def op_dynamic_update(self, x):
        part = self.like([self.rng.choice([n, n // 2 + 1]) for n in x.shape], x.dtype)
        return lax.dynamic_update_slice(x, part, [self.index() for _ in x.shape])

    def op_gather(self, x):
        return jnp.take(x, self.index(self.rng.choice(EXTENTS)), self.axis(x), mode="clip")

    def op_scatter(self, x):
        """Indices repeat, and some are out of range."""
        count, first = self.rng.choice([1, 3, 9, 40]), self.axis(x)
        axes = range(first, min(first + self.rng.choice([1, 1, 2]), x.ndim))
        indices = [self.index(count) + self.rng.randrange(3) * np.arange(count) // 4 for _ in axes]
        where = (*[slice(None)] * first, *indices)
        shape = (*x.shape[:first], count, *x.shape[axes.stop :])
        if math.prod(shape) > MAX_ELEMENTS:
            return x
        combine = self.rng.choice(["add", "add", "max", "min", "multiply"])
        updates = wide(self.like(shape, x.dtype))
        updates = jnp.sign(updates) if combine == "multiply" else updates
        base = wide(x) if self.rng.random() < 0.7 else jnp.zeros_like(wide(x))
        mode = self.rng.choice(["drop", "clip"])
        return small(getattr(base.at[where], combine)(updates, mode=mode), x.dtype)

    def op_permute(self, x):
        rows = jnp.argsort(self.index(len(x)))[: self.rng.randint(1, len(x))]
        updates = self.like((len(rows), *x.shape[1:]), x.dtype)
        return x.at[rows].set(updates, unique_indices=self.rng.random() < 0.5)

    def op_reduce(self, x):
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        return small(self.rng.choice([jnp.sum, jnp.max])(wide(x), axes), x.dtype)

    def op_normalize(self, x):
        reducer = self.rng.choice([jnp.sum, jnp.min])
        return small(wide(x) - reducer(wide(x), self.axis(x), keepdims=True), x.dtype)

    def op_cumulate(self, x):
        op = self.rng.choice([jnp.cumsum, lax.cummax, jnp.argmax])
        return small(op(x.astype(jnp.int32), axis=self.axis(x)), x.dtype)

    def op_sort(self, x):
        # `small` leaves no negative zero, which only some sorts tell from zero.
        keys, others = small(x), small(self.like(x.shape, self.rng.choice(DTYPES)))
        axis, descending = self.axis(x), self.rng.random() < 0.5
        sorts = [
            lambda: [jnp.sort(keys, axis, descending=descending)],
            lambda: [jnp.argsort(keys, axis, descending=descending)],
            lambda: lax.sort((keys, others), axis, num_keys=self.rng.randint(1, 2)),
            lambda: lax.top_k(keys, self.rng.randint(1, x.shape[-1])),
        ]
        *rest, last = map(small, self.rng.choice(sorts)())
        self.values += rest
        return last

    def op_pool(self, x):
        y, fixed = wide(x), self.rng.randint(max(x.ndim - 2, 0), x.ndim - 1)
        window = [
            [plain] * fixed + chosen
            for plain, chosen in zip([1, 1, (0, 0), 1, 1], self.window(x.shape[fixed:]))
        ]
        # Each start is neutral, since how often it counts is not specified.
        start, op = self.rng.choice([(0, lax.add), (-8, lax.max), (8, lax.min)])
        if op is lax.add or self.rng.random() < 0.7:
            return small(lax.reduce_window(y, y.dtype.type(start), op, *window), x.dtype)
        pooled, back = jax.vjp(
            lambda y: lax.reduce_window(y, -np.inf, lax.max, *window[:2], "SAME"),
            small(x, jnp.float32),
        )
        return small(*back(self.like(pooled.shape, jnp.float32)), x.dtype)

    def op_mask(self, x):
        x = matrix(x)
        masked = jnp.where(self.mask(*x.shape), x, 0)
        if self.rng.random() < 0.3:
            return small(wide(masked).sum(self.axis(x)), x.dtype)
        return product(masked, self.like((x.shape[1], self.rng.choice(EXTENTS)), x.dtype))

    def op_attention(self, x):
        """Scores lie so far apart that each weight is exactly 0 or 1."""
        q, length = matrix(x).astype(jnp.float32), self.rng.choice(EXTENTS[6:])
        k, v = (self.like((length, q.shape[1]), jnp.float32) for _ in "kv")
        scores = jnp.where(self.mask(len(q), length), q @ k.T * 128, -1e30)
        weights = jnp.exp(scores - scores.max(1, keepdims=True))
        if self.rng.random() < 0.5:
            return small(weights @ v, x.dtype)
        total = weights.sum(1, keepdims=True)
        return small(jnp.round(weights / total @ v * total), x.dtype)

    def op_chain(self, x):
        """Kernels that share a weight and a residual, and read each other by rows or by columns."""
        x = matrix(x)
        weight = self.like((x.shape[1], self.rng.choice(EXTENTS)), x.dtype)
        for _ in range(self.rng.randint(1, 2)):
            hidden = product(x, weight)
            hidden = self.rng.choice([self.op_normalize, self.op_reverse, self.op_binary])(hidden)
            x = small(x + product(hidden, weight.T))
        self.values.append(hidden)
        return x

    def op_dot(self, x):
        k, *others = self.rng.sample(range(x.ndim), x.ndim)
        batch = others[: self.rng.randrange(2)]
        shape = [*(x.shape[d] for d in batch), x.shape[k], self.rng.choice(EXTENTS)]
        y = self.like(shape, x.dtype) if math.prod(shape) <= MAX_ELEMENTS else None
        if y is None:
            return x
        numbers = ([k], [len(batch)]), (batch, list(range(len(batch))))
        return small(lax.dot_general(x, y, numbers, preferred_element_type=wide(x).dtype), x.dtype)

    def op_convolution(self, x):
        x = jnp.expand_dims(x, range(3 - x.ndim)) if x.ndim < 3 else x
        if x.ndim > 4:
            return self.op_dot(x)
        spatial = "HW"[: x.ndim - 2]
        layout = self.rng.choice([f"NC{spatial}", f"N{spatial}C"])
        channels = x.shape[layout.index("C")]
        if channels > 70:
            return self.op_pool(x)
        taps, *window = self.window([x.shape[layout.index(d)] for d in spatial])
        groups = self.rng.choice([1, 1, channels, math.gcd(channels, 2)])
        features = groups * self.rng.choice(EXTENTS[:8] if groups < 3 else [1, 2])
        weights = self.like([features, channels // groups, *taps], jnp.float32)
        numbers = layout, f"OI{spatial}", layout
        y = lax.conv_general_dilated(x.astype(jnp.float32), weights, *window, numbers, groups)
        return small(y, x.dtype)

    def nested(self, seed, state, *extra):
        inner = type(self)(seed, [self.values[0], *extra, *state], self.depth + 1)
        inner.grow(3)
        return [inner.like(x.shape, x.dtype) for x in state]

    def op_control(self, x):
        if self.depth > 1:
            return x
        state, seeds = [x, self.pick()], [self.rng.random() for _ in range(2)]
        if self.rng.random() < 0.5:
            trips = self.trips()
            state = lax.fori_loop(0, trips, lambda i, s: self.nested(seeds[0], s, i), state)
        else:
            branches = [lambda state, seed=seed: self.nested(seed, state) for seed in seeds]
            state = lax.cond(self.index() > 0, *branches, state)
        self.values.append(state[1])
        return state[0]

    def op_rotate(self, x):
        """A loop whose carries change places. Some are computed, and one may be yielded twice."""
        state = [x, *(self.like(x.shape, x.dtype) for _ in range(self.rng.randint(1, 3)))]
        order = self.rng.sample(range(len(state)), len(state))
        order[0] = self.rng.choice([order[0], order[0], order[-1]])
        changes = [self.rng.choice(["keep", "keep", "add", "flip", "update"]) for _ in state]

        def body(trip, state):
            def changed(x, change):
                if change == "update":
                    return lax.dynamic_update_index_in_dim(x, state[0][-1], trip, 0)
                if change == "add":
                    return small(x + state[0])
                return x[::-1] if change == "flip" else x

            return [changed(state[i], change) for i, change in zip(order, changes)]

        *rest, last = lax.fori_loop(0, self.trips(), body, state)
        self.values += rest
        return last

    def op_recur(self, x):
        """A scan with a weight that never changes, an input for each step, and stacked outputs."""
        x = matrix(x)
        weight = self.like((x.shape[1], x.shape[1]), x.dtype)
        inputs = self.like((self.rng.randint(1, 5), x.shape[1]), x.dtype)
        seed = self.rng.random()

        def step(state, row):
            inner = type(self)(seed, [state])  # Each call must make the same choices.
            finish = inner.rng.choice([inner.op_normalize, inner.op_reverse, inner.op_unary])
            state = finish(small(product(state, weight) + row))
            return state, state[-1]

        last, stacked = lax.scan(step, x, inputs, reverse=self.rng.random() < 0.3)
        self.values.append(stacked)
        return last

    def successor(self, x):
        """A result that could take the memory of `x`."""
        updates = [self.op_dynamic_update, self.op_binary, self.op_reverse] if x.ndim else []
        return self.rng.choice([*updates, lambda x: self.like(x.shape, x.dtype)])(x)


class StaticProgram(Program):
    """No branch or address depends on the arguments."""

    def index(self, *shape):
        return jnp.asarray(self.rng.randrange(-1, 4) + np.arange(math.prod(shape)).reshape(shape))

    def trips(self):
        return self.rng.randrange(4)


def random_target(rng):
    keys = {
        "cores": rng.choice([1, 2, 3, 4]),
        "matrix.rows": rng.choice([4, 8, 16]),
        "matrix.columns": rng.choice([4, 8, 12]),
        "vector.lanes": rng.choice([4, 8, 64]),
        "sram.bytes": rng.choice([4096, 8192, 32768, 2**18]),
        "hbm.latency_cycles": rng.choice([1, 20, 200]),
        "hbm.burst_bytes": rng.choice([4, 16, 64]),
    }
    return libnpu.load_target("tiny", keys)


def odd_target(rng):
    """Nothing divides evenly, and little fits."""
    keys = {
        "cores": rng.choice([3, 5, 7]),
        "matrix.rows": 3,
        "matrix.columns": 7,
        "vector.lanes": rng.choice([3, 8, 20]),
        "sram.bytes": rng.choice([1024, 1024, 5000, 2**16]),
    }
    return libnpu.load_target(random_target(rng), keys)


def shared_target(rng, base=random_target):
    """One with an L2, a network or both, and whose array may lack some types."""
    keys = {"cores": rng.choice([1, 2, 4, 6, 7, 12]), "hbm.bytes_per_cycle": rng.choice([2, 16])}
    has_l2, has_noc = rng.choice([(True, False), (False, True), (True, True)])
    if has_l2:
        keys["l2.bytes"] = rng.choice([1024, 4096, 2**14, 2**20])
        keys["l2.bytes_per_cycle"] = rng.choice([8, 100])
        keys["l2.latency_cycles"] = rng.choice([0, 5])
    if has_noc:
        keys["noc.columns"] = rng.choice([1, 2, 3, 16])
        keys["noc.bytes_per_cycle"] = rng.choice([3, 32])
        keys["noc.hop_cycles"] = rng.choice([0, 2])
    for key in ("int8_rate", "int16_passes", "bf16_passes", "f32_passes"):
        keys[f"matrix.{key}"] = rng.choice([0, 1, 2, 2, 4, 4])
    keys["scalar.scoreboard_entries"] = rng.choice([1, 4, 32, 32])
    return libnpu.load_target(base(rng), keys)


def random_chip(rng, base=random_target):
    """A random target whose rates vary too."""
    rates = {
        "launch_cycles": rng.choice([0, 20, 500]),
        "barrier_cycles": rng.choice([0, 4, 50]),
        "matrix.arrays": rng.choice([1, 1, 2, 3]),
        "matrix.byte_rate": rng.choice([1, 2, 4]),
        "matrix.f32_passes": rng.choice([1, 4]),
        "matrix.overlap_weight_load": rng.random() < 0.7,
        "vector.latency_cycles": rng.choice([0, 16]),
        "dma.bytes_per_lane": rng.choice([1, 4]),
        "scalar.scoreboard_entries": rng.choice([1, 4, 32, 32]),
        "hbm.bytes_per_cycle": rng.choice([3, 16, 100]),
    }
    return libnpu.load_target(base(rng), rates)


def dram_target(rng, base=random_target):
    """One whose DRAM has structure. A cycle of `tiny` is 10,000 ps."""
    target, slowness = base(rng), rng.choice([1, 4, 10])
    times = {"activate": 7500, "row_cycle": 48000, "open_row": 28000, "write_recovery": 22000}
    keys = {f"hbm.{name}_ps": slowness * time for name, time in times.items()}
    keys["hbm.channels"] = rng.choice([1, 2, 3, 8])
    keys["hbm.ranks"], keys["hbm.banks"] = rng.choice([1, 2]), rng.choice([4, 16])
    keys["hbm.row_bytes"] = target.hbm.burst_bytes * rng.choice([8, 24, 32])
    return libnpu.load_target(target, keys)


def seeds(count):
    """The first `count`, unless NPU_RANDOM_SEEDS=first:end chooses others."""
    return range(*map(int, os.environ.get("NPU_RANDOM_SEEDS", f"0:{count}").split(":")))


def is_long_run():
    return any(map(os.environ.get, ["NPU_RANDOM_SEEDS", "NPU_RANDOM_SECONDS"]))


def seeds_in_time(seed, among):
    """`seed`, then new ones until its share of NPU_RANDOM_SECONDS is up. No two share any."""
    end = time.monotonic() + float(os.environ.get("NPU_RANDOM_SECONDS") or 0) / len(among)
    yield seed
    while time.monotonic() < end:
        jax.clear_caches()  # They would keep every program's executable.
        seed += len(among)
        yield seed


def random_function(rng, seed, program=Program, donated=()):
    """A function of three arrays, and arguments for it. Each `donated` one has a result like it."""
    data = np.random.default_rng(seed)
    types = [(random_shape(rng), rng.choice(DTYPES)) for _ in range(3)]
    types[1] = rng.choice(types)
    args = [data.integers(-7, 8, shape).astype(dtype) for shape, dtype in types]
    length = rng.randint(2, 10)

    def fn(*args):
        grown = program(seed, args)
        values = grown.grow(length)
        successors = [grown.successor(values[i]) for i in donated]
        return values[-1], values[-2], values[len(values) // 2], *successors

    return fn, args
