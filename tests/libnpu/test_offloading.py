"""Arrays in `pinned_host` memory: their values, the HBM that they save, and their transfers."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dumps import whole_numbers
from jax import lax
from jax._src.lib import xla_client
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._client import client_options
from libnpu._jax.staging import stage
from npu_compiler import Options, pipeline
from npu_compiler.passes import NAMES

LINK = {"host.bytes_per_cycle": 2, "host.latency_cycles": 100}
TARGETS = {
    "no link": libnpu.load_target("tiny"),
    "one core": libnpu.load_target("tiny", LINK | {"cores": 1, "l2.bytes": "16 KiB"}),
    "l2": libnpu.load_target("tiny", LINK | {"l2.bytes": "64 KiB", "l2.latency_cycles": 2}),
    "noc": libnpu.load_target(
        "tiny", LINK | {"cores": 4, "noc.bytes_per_cycle": 16, "noc.columns": 2}
    ),
}
LINKED = libnpu.load_target("tiny", LINK)
POLICIES = jax.checkpoint_policies
DOTS = POLICIES.offload_dot_with_no_batch_dims("device", "pinned_host")
NAMED = POLICIES.save_and_offload_only_these_names(
    names_which_can_be_saved=[],
    names_which_can_be_offloaded=["x", "h"],
    offload_src="device",
    offload_dst="pinned_host",
)
X, W, STACK = whole_numbers(48, 32), whole_numbers(32, 32) / 8, whole_numbers(5, 32, 32) / 8


def to_host(x):
    return jax.device_put(x, jax.memory.Space.Host)


def to_device(x):
    return jax.device_put(x, jax.memory.Space.Device)


def on_host(device):
    return make_single_device_sharding(device, memory_kind="pinned_host")


def layer(x, w):
    x = checkpoint_name(x, "x")
    return x + jnp.tanh(checkpoint_name(x @ w, "h")) @ w.T


def scanned(policy):
    step = jax.checkpoint(lambda x, w: (layer(x, w), None), policy=policy)
    return jax.grad(lambda weights, x: lax.scan(step, x, weights)[0].sum())


def unrolled(policy):
    step = jax.checkpoint(layer, policy=policy)
    return jax.grad(lambda weights, x: functools.reduce(step, weights, x).sum())


def streamed(weights, x, **options):
    return lax.scan(lambda x, w: (jnp.tanh(x @ to_device(w)), None), x, weights, **options)[0]


def streamed_pairs(ups, downs, x):
    def step(x, pair):
        up, down = to_device(pair)
        return jnp.tanh(jnp.tanh(x @ up) @ down.T), to_host(x)

    return lax.scan(step, x, (ups, downs))


def nested(weights, x):
    def inner(x, w):
        return jnp.tanh(x @ to_device(w)), to_host(x)

    return lax.scan(lambda x, _: lax.scan(inner, x, weights), x, length=2)


def some_rows(stack, x, n):
    def step(i, stack):
        return lax.dynamic_update_index_in_dim(stack, to_host(x * i), i, 0)

    return lax.fori_loop(0, n, step, stack), lax.fori_loop(1, 5, step, stack)


def recurrent(stack):
    def step(i, stack):
        last = to_device(lax.dynamic_index_in_dim(stack, (i + 4) % 5, keepdims=False))
        return lax.dynamic_update_index_in_dim(stack, to_host(last @ last), i, 0)

    return lax.fori_loop(0, 5, step, stack)


def branches(w, x):
    picked = lax.cond(x[0, 0] > 0, lambda: w, lambda: to_host(x[:32] * 2))
    return picked, x @ to_device(picked)


def views(w):
    parts = w.T, w[::-1, 1::3], w.T.reshape(-1), jnp.broadcast_to(w[0], (3, 32)), w[1, 2], w[:0]
    return parts, [to_device(part) + 1 for part in parts], jnp.concatenate([w, w[:3]])


def types(x):
    kinds = jnp.int4, jnp.bool_, jnp.complex64, jnp.bfloat16
    held = [to_host(x.astype(kind)) for kind in kinds]
    return held, [to_device(each[1:, 1:]).astype(jnp.complex64) for each in held]


def momentum(state, weights, x):
    gradients = jax.grad(lambda weights: functools.reduce(layer, weights, x).sum())(weights)
    state = [0.5 * m + g for m, g in zip(to_device(state), gradients)]
    return to_host(state), [w - m / 1024 for w, m in zip(weights, state)]


# A function, how many of its first arguments lie on the host, and its arguments.
CASES = {
    "dots in a scan": (scanned(DOTS), 0, STACK, X),
    "names in a scan": (scanned(NAMED), 0, STACK, X),
    "dots": (unrolled(DOTS), 0, [*STACK[:3]], X),
    "names": (unrolled(NAMED), 0, [*STACK[:3]], X),
    "streamed": (streamed, 1, STACK, X),
    "one trip": (streamed, 1, STACK[:1], X),
    "backwards, two at a time": (functools.partial(streamed, reverse=True, unroll=2), 1, STACK, X),
    "streamed pairs": (streamed_pairs, 2, STACK, STACK[::-1], X),
    "nested": (nested, 1, STACK, X),
    "some rows": (some_rows, 1, STACK, W, np.int32(2)),
    "no rows": (some_rows, 1, STACK, W, np.int32(0)),
    "recurrent": (recurrent, 1, STACK),
    "one branch": (branches, 1, W, abs(X) + 1),
    "the other branch": (branches, 1, W, -abs(X)),
    "views": (views, 1, W),
    "types": (types, 0, X),
    "constants": (lambda x: (to_host(jnp.ones(9)), to_host(jnp.arange(9)), to_host(W[:7])), 0, X),
    "computed on": (lambda w, v: (w @ v, jnp.sort(w), w * w), 2, W, W.T),
    "gathered": (lambda w, rows: to_device(w.at[rows].get(mode="clip")), 2, W, np.int32([3, 1])),
    "momentum": (momentum, 1, [*STACK[2:]], [*STACK[:3]], X),
}


def placed(device, count, args):
    return [jax.device_put(x, on_host(device) if i < count else device) for i, x in enumerate(args)]


def program_of(name, npu):
    fn, count, *args = CASES[name]
    return stage(jax.jit(fn, keep_unused=True), placed(npu, count, args), {}).module


@functools.cache
def expected(name):
    fn, count, *args = CASES[name]
    return jax.tree.leaves(jax.jit(fn)(*placed(jax.devices("cpu")[0], count, args)))


def assert_close(got, wanted):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        ours, theirs = (np.asarray(x).astype(np.complex64) for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max(initial=0))


@pytest.mark.parametrize("name", CASES)
def test_values_and_memory_kinds(npu, name):
    fn, count, *args = CASES[name]
    args = placed(npu, count, args)
    with libnpu.profile() as profile:
        results = jax.jit(fn)(*args)
    assert_close(results, expected(name))
    assert not profile.report.ignored
    avals = jax.jit(fn).trace(*args).jaxpr.out_avals
    for result, aval in zip(jax.tree.leaves(results), avals, strict=True):
        is_on_host = aval.memory_space is jax.memory.Space.Host
        assert result.sharding.memory_kind == ("pinned_host" if is_on_host else "device")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_no_transfer_races_or_reads_what_is_unwritten(npu, name, target):
    binary = npu_compiler.compile(program_of(name, npu), TARGETS[target])
    result = _runtime.run(binary, jax.tree.leaves(CASES[name][2:]), check=True)
    assert_close(result.outputs, expected(name))


@pytest.mark.parametrize("name", ["names in a scan", "streamed pairs", "nested", "one branch"])
def test_every_dump_gives_the_same_bytes(npu, name, tmp_path, monkeypatch):
    program = program_of(name, npu)
    with monkeypatch.context() as patch:
        patch.setenv("NPU_DUMP", str(tmp_path))
        binary = npu_compiler.compile(program, LINKED)
    dumps = sorted(tmp_path.glob("*/*.mlir"))
    assert len(dumps) >= len(NAMES)
    for path in dumps:
        assert npu_compiler.compile(path.read_bytes(), LINKED) == binary, path.name


def test_shardings_of_jit_move_arrays(npu):
    double = jax.jit(
        lambda x: to_device(x) * 2, in_shardings=on_host(npu), out_shardings=on_host(npu)
    )
    y = double(jax.device_put(X, on_host(npu)))
    assert y.sharding.memory_kind == "pinned_host"
    z = jax.jit(lambda x: x, out_shardings=make_single_device_sharding(npu, memory_kind="device"))(
        y
    )
    assert z.sharding.memory_kind == "device"
    np.testing.assert_array_equal(z, 2 * X)


def test_donated_state_is_updated_where_it_lies(npu):
    _, count, *args = CASES["momentum"]
    state, weights, x = placed(npu, count, args)
    with libnpu.profile() as profile:
        results = jax.jit(momentum, donate_argnums=0)(state, weights, x)
    assert_close(results, expected("momentum"))
    assert all(each.is_deleted() for each in state)
    size = STACK[2:].nbytes
    assert (profile.report.host_bytes, profile.report.host_peak_bytes) == (2 * size, size)


def shaped(*shape, sharding=None):
    return jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding)


@pytest.mark.parametrize("form", [scanned, unrolled])
def test_residuals_leave_hbm_and_cross_the_link_once_each_way(form):
    weights, x = shaped(12, 32, 256) if form is scanned else [shaped(32, 256)] * 12, shaped(512, 32)
    kept, offloaded = (
        libnpu.estimate(form(policy), weights, x, target=LINKED)
        for policy in (POLICIES.dots_with_no_batch_dims_saveable, DOTS)
    )
    residual = 512 * 256 * 4
    assert offloaded.host_bytes == 2 * 12 * residual
    assert offloaded.hbm_peak_bytes <= kept.hbm_peak_bytes - 12 * residual / 2


def cycles_in_turn(fn, args, target):
    """With each transfer left where the program has it."""
    passes = NAMES[: NAMES.index("overlap_transfers")]
    text = pipeline.optimize(stage(fn, args, {}).module, target, Options(), passes)
    text = re.sub(r'npu.after = "\w+"', 'npu.after = "overlap_transfers"', text)
    return _runtime.run(npu_compiler.compile(text, target), timing_only=True).report.cycles


def many_layers(weights, x):
    return functools.reduce(lambda x, w: jnp.tanh(x @ to_device(w)), weights, x)


def half(*shape, sharding=None):
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=sharding)


@pytest.mark.parametrize(
    "name", ["residuals in a scan", "residuals", "a stack", "weights", "state"]
)
def test_transfers_overlap_compute(npu, name):
    host, square = on_host(npu), half(2048, 2048)
    fn, *args = {
        "residuals in a scan": (scanned(DOTS), half(8, 8192, 512), half(2048, 8192)),
        "residuals": (unrolled(DOTS), [half(8192, 512)] * 6, half(2048, 8192)),
        "a stack": (streamed, half(8, 2048, 2048, sharding=host), half(8192, 2048)),
        "weights": (many_layers, [half(2048, 2048, sharding=host)] * 8, half(8192, 2048)),
        "state": (momentum, [half(2048, 2048, sharding=host)] * 6, [square] * 6, half(4096, 2048)),
    }[name]
    target = libnpu.load_target("inference")
    instant = libnpu.load_target("inference", {"host.bytes_per_second": "100000 GB/s"})
    report, ideal = (libnpu.estimate(fn, *args, target=each) for each in (target, instant))
    on_link = report.host_bytes / target.host_rate
    assert on_link > ideal.cycles / 10
    assert report.cycles - ideal.cycles < on_link / 4
    assert report.cycles < cycles_in_turn(fn, args, target) - on_link / 4


def test_a_stack_is_filled_unless_its_loop_overwrites_it(npu):
    def rows(count, x):
        def step(i, stack):
            return lax.dynamic_update_index_in_dim(stack, to_host(x * i), i, 0)

        return lax.fori_loop(0, count, step, to_host(jnp.ones_like(STACK)))

    for count, crossings in ((5, 5), (4, 9)):
        with libnpu.profile() as profile:
            stack = jax.jit(rows, static_argnums=0)(count, jax.device_put(W, npu))
        assert_close(stack, np.array([W * i if i < count else np.ones_like(W) for i in range(5)]))
        assert profile.report.host_bytes == crossings * W.nbytes


@pytest.mark.parametrize("name", ["names in a scan", "streamed", "momentum"])
def test_each_chip_offloads_its_own_shards(npu, name):
    fn, count, *args = CASES[name]
    client = xla_client.make_c_api_client("npu", client_options() | {"chips": 4})
    mesh = Mesh(np.array(client.devices()), ("x",))

    def split(x, kind):
        spec = PartitionSpec(*[None] * (x.ndim - 2), "x")
        return jax.device_put(x, NamedSharding(mesh, spec, memory_kind=kind))

    kinds = ["pinned_host"] * count + ["device"] * (len(args) - count)
    shards = [jax.tree.map(functools.partial(split, kind=k), x) for x, k in zip(args, kinds)]
    with libnpu.profile() as profile:
        assert_close(jax.jit(fn)(*shards), expected(name))
    whole = libnpu.estimate(fn, *placed(npu, count, args))
    assert 0 < profile.report.host_bytes == whole.host_bytes / 4
