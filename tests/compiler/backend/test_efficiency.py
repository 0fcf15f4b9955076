"""What the compiled code costs. Cycles and traffic are deterministic, so they are asserted."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage


def shaped(*shape, dtype=jnp.bfloat16):
    return jax.ShapeDtypeStruct(shape, dtype)


def size_in_bytes(*trees):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(trees))


def on_server(fn, *args):
    return libnpu.estimate(fn, *args, target="server")


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("tokens", [512, 4096, 32768])
def test_attention_writes_no_scores(tokens, is_causal):
    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=is_causal, implementation="xla")

    x = shaped(1, tokens, 4, 128)
    report = on_server(attend, x, x, x)
    assert report.hbm_written_bytes == size_in_bytes(x)
    assert report.macs == 2 * tokens * x.size  # Nor does it compute them twice.


@pytest.mark.parametrize("fn", [jax.nn.softmax, jax.nn.standardize, jax.nn.gelu])
def test_rows_are_read_once(fn):
    x = shaped(4096, 4096, dtype=jnp.float32)
    assert on_server(fn, x).hbm_bytes == 2 * size_in_bytes(x)


def test_an_epilogue_and_a_conversion_stay_in_sram():
    def layer(x, w, b):
        return jax.nn.relu(x @ w.astype(x.dtype) + b)

    x = shaped(1024, 2048)
    report = on_server(layer, x, shaped(2048, 2048, dtype=jnp.int8), shaped(2048))
    assert report.hbm_written_bytes == size_in_bytes(x)


def conv_net_cycles(layout, batch, size):
    def forward(x, filters):
        for (w, bias), stride in zip(filters, strides):
            x = lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, layout)
            x = jax.nn.relu(x + bias.reshape([-1 if dim == "C" else 1 for dim in layout[0]]))
        return x

    def arranged(order, **extents):
        return shaped(*(extents[dim] for dim in order))

    layers = [(7, 3, 64, 2), (3, 64, 64, 2), (3, 64, 128, 1), (1, 128, 256, 1), (3, 256, 256, 2)]
    strides = [stride for *_, stride in layers]
    filters = [(arranged(layout[1], H=k, W=k, I=i, O=o), shaped(o)) for k, i, o, _ in layers]
    return on_server(forward, arranged(layout[0], N=batch, H=size, W=size, C=3), filters).cycles


@pytest.mark.parametrize(("batch", "size"), [(1, 224), (16, 224), (32, 64)])
def test_either_layout_suits_a_conv_net(batch, size):
    channels_first = conv_net_cycles(("NCHW", "OIHW", "NCHW"), batch, size)
    channels_last = conv_net_cycles(("NHWC", "HWIO", "NHWC"), batch, size)
    assert channels_first == pytest.approx(channels_last, rel=0.1)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (7, 1)])
def test_a_depthwise_convolution_is_near_its_bound(layout, taps, stride):
    def convolve(x, w):
        numbers = layout, "HWIO", layout
        return lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, numbers, 256)

    args = shaped(*({"N": 16, "C": 256}.get(dim, 56) for dim in layout)), shaped(taps, taps, 1, 256)
    result = jax.eval_shape(convolve, *args)
    bound = max(result.size * taps**2 / 4096, size_in_bytes(args, result) / 800)
    assert on_server(convolve, *args).cycles < 2 * bound


def write_row(cache, row, position):
    return lax.dynamic_update_slice(cache, row * 2, (0, position, 0))


def scatter_rows(cache, row, position):
    return cache.at[jnp.arange(8), position + jnp.arange(8)].set(row[:, 0])


@pytest.mark.parametrize("update", [write_row, scatter_rows])
@pytest.mark.parametrize("is_carried", [False, True])
def test_a_cache_is_updated_in_place(update, is_carried):
    def loop(cache, row, count):
        return lax.fori_loop(0, count, lambda i, cache: update(cache, row, i), cache)

    step = jax.jit(loop if is_carried else update, donate_argnums=0)
    short, long = (on_server(step, shaped(8, n, 128), shaped(8, 1, 128), 5) for n in (64, 65536))
    assert short.hbm_bytes == long.hbm_bytes


def test_scan_reads_weights_where_they_lie():
    def forward(x, weights):
        return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0]

    weights = shaped(8, 2048, 2048)
    assert on_server(forward, shaped(8, 2048), weights).hbm_bytes < 1.1 * size_in_bytes(weights)


def test_hbm_is_reused():
    def forward(x, w):
        for _ in range(20):
            x = x @ w
        return x

    x = shaped(4096, 4096)
    assert on_server(forward, x, x).hbm_peak_bytes <= 5 * size_in_bytes(x)


@pytest.mark.parametrize(("target", "share"), [("server", 0.95), ("edge", 0.85)])
def test_a_large_matmul_is_near_the_arrays_peak(target, share):
    report = libnpu.estimate(jnp.matmul, *[shaped(4096, 4096)] * 2, target=target)
    chip = report.target
    peak = chip.cores * chip.matrix.rows * chip.matrix.columns
    assert share <= 4096**3 / peak / report.cycles <= 1


@pytest.mark.parametrize(("target", "width"), [("server", 4096), ("edge", 1024)])
def test_a_decode_step_is_near_the_bandwidth(target, width):
    def step(x, w, keys, values):
        q = (jax.nn.standardize(x) @ w["q"]).reshape(1, 1, -1, 128)
        mixed = jax.nn.dot_product_attention(q, keys, values, implementation="xla")
        x += mixed.reshape(x.shape) @ w["out"]
        h = jax.nn.standardize(x)
        return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]

    square, wide = shaped(width, width), shaped(width, 4 * width)
    w = {"q": square, "out": square, "gate": wide, "up": wide, "down": shaped(4 * width, width)}
    args = shaped(1, width), w, *[shaped(1, 1024, width // 512, 128)] * 2
    report = libnpu.estimate(step, *args, target=target)
    assert 0.85 <= size_in_bytes(args) / report.target.hbm.bytes_per_cycle / report.cycles <= 1


def test_repeated_rows_of_a_scatter_share_their_round_trips():
    rows = 4096
    args = shaped(1000, 256, dtype=jnp.float32), shaped(rows, dtype=jnp.int32), shaped(rows, 256)
    report = on_server(lambda x, i, u: x.at[i].add(u), *args)
    assert report.cycles < rows * report.target.hbm.latency_cycles / 8


@pytest.mark.parametrize(
    ("fn", "growth"),
    [(jnp.cumsum, 1), (jnp.sort, 2), (lambda x: lax.top_k(x, 64), 2), (jnp.fft.fft, 1)],
    ids=["cumsum", "sort", "top_k", "fft"],
)
def test_cost_is_far_from_quadratic(fn, growth):
    small, large = 2**14, 2**20
    few, many = (on_server(fn, shaped(n, dtype=jnp.float32)) for n in (small, large))
    allowed = large / small * (math.log2(large) / math.log2(small)) ** growth
    assert many.vector_elements + many.macs < 1.5 * allowed * (few.vector_elements + few.macs)


def test_a_full_run_takes_the_cycles_estimated(npu):
    def layer(x, w):
        return jax.nn.softmax(x @ w) @ w.T

    args = jax.device_put((np.ones((90, 70), np.float32), np.ones((70, 50), np.float32)), npu)
    with libnpu.profile() as profile:
        jax.jit(layer)(*args)
    assert profile.report.cycles == libnpu.estimate(layer, *args).cycles


def test_a_carried_concatenation_is_not_copied_half_built():
    def rotate(_, x):
        return jnp.concatenate([x[300:] + 1, x[:300] * 2])

    def loop(x):
        return lax.fori_loop(0, 3, rotate, x)

    x = np.arange(1000, dtype=np.int32)
    binary = npu_compiler.compile(stage(loop, [x], {}).module, libnpu.load_target("tiny"))
    np.testing.assert_array_equal(_runtime.run(binary, [x], check=True).outputs[0], loop(x))
