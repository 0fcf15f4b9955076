"""What the compiled code costs. Cycles and traffic are deterministic, so they are asserted."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import on_server, shaped, size_in_bytes
from jax import lax

import libnpu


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


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
def test_picking_columns_costs_a_few_times_its_traffic(dtype):
    x, columns = shaped(4096, 256), shaped(512, dtype=jnp.int32)
    report = on_server(lambda x, at: x.astype(dtype)[:, at].astype(x.dtype), x, columns)
    assert report.hbm_bytes < 2.5 * 4096 * (256 + 512) * 2


def test_a_product_by_one_does_not_hide_a_softmax():
    def attend(one, q):
        scores = jnp.matmul(q, q.T, preferred_element_type=jnp.float32)
        powers = jnp.exp(scores - one(scores.max(1, keepdims=True)))
        return (powers / powers.sum(1, keepdims=True)).astype(q.dtype) @ q

    plain, scaled = (
        on_server(lambda q, one=one: attend(one, q), shaped(16384, 128)).cycles
        for one in (lambda x: x, lambda x: x * 1.0)
    )
    assert scaled == plain
