"""Arrays that stay in L2 from launch to launch."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib import xla_client
from jax.sharding import Mesh, NamedSharding, make_single_device_sharding
from jax.sharding import PartitionSpec as P

import libnpu
from libnpu._client import client_options
from npu_visa.target_keys import stored_keys

CHIP = libnpu.load_target("tiny", {"l2.bytes": "128 KiB", "l2.latency_cycles": 2, "chips": 2})
RNG = np.random.default_rng(0)
X, W = (RNG.integers(-3, 4, shape).astype(np.float32) for shape in ((2, 128), (128, 128)))


@pytest.fixture
def devices(npu):
    """Those of a client of their own, whose L2 is empty."""
    described = {"target": json.dumps([CHIP.name, stored_keys(CHIP)])}
    keys = {key: int(value) for key, value in CHIP.to_dict().items()}
    return xla_client.make_c_api_client("npu", client_options() | described | keys).devices()


def in_l2(device):
    return make_single_device_sharding(device, memory_kind="l2")


def profiled(fn, *args):
    with libnpu.profile() as profile:
        result = fn(*args)
    return result, profile.report


def test_only_a_chip_with_an_l2_has_the_memory_kind(npu, devices):
    kinds = [[memory.kind for memory in each.addressable_memories()] for each in (npu, devices[0])]
    assert kinds == [["device", "pinned_host"], ["device", "pinned_host", "l2"]]


def test_weights_in_l2_never_cross_hbm(devices):
    x, w = jax.device_put(X, devices[0]), jax.device_put(W, in_l2(devices[0]))
    product = jax.jit(jnp.matmul)
    _, from_hbm = profiled(product, x, jax.device_put(W, devices[0]))
    for _ in range(2):
        y, report = profiled(product, x, w)
        np.testing.assert_array_equal(y, X @ W)
        assert report.hbm_bytes < W.nbytes / 8 < W.nbytes <= from_hbm.hbm_bytes
    shape = jax.ShapeDtypeStruct(W.shape, W.dtype, sharding=w.sharding)
    assert libnpu.estimate(jnp.matmul, x, shape, target=CHIP).cycles == report.cycles


def test_an_estimate_says_when_its_target_has_no_room(devices):
    w = jax.ShapeDtypeStruct(W.shape, W.dtype, sharding=in_l2(devices[0]))
    report = libnpu.estimate(jnp.matmul, X, w, target="tiny")
    assert report.ignored == ("The memory kind l2 is ignored: tiny has no L2.",)
    with pytest.raises(ValueError, match=r"take 65536 bytes, and l2\.bytes of tiny is 4096"):
        libnpu.estimate(jnp.matmul, X, w, target=libnpu.load_target(CHIP, {"l2.bytes": 4096}))


def test_arrays_move_between_memories_and_chips(devices):
    first, second = devices
    w = jax.device_put(W, first)
    for sharding in (
        in_l2(first),
        in_l2(second),
        make_single_device_sharding(first, memory_kind="device"),
    ):
        w = jax.device_put(w, sharding)
        assert w.sharding == sharding
        np.testing.assert_array_equal(w, W)


def test_a_result_may_lie_in_l2_and_take_a_donated_array(devices):
    sharding = in_l2(devices[0])
    double = jax.jit(lambda w: 2 * w, donate_argnums=0, out_shardings=sharding)
    w, report = profiled(double, jax.device_put(W, sharding))
    assert (w.sharding, report.hbm_bytes, report.l2_peak_bytes) == (sharding, 0, W.nbytes)
    assert not report.ignored
    np.testing.assert_array_equal(w, 2 * W)


def test_sharded_weights_lie_in_each_chips_l2(devices):
    mesh = Mesh(devices, ["x"])
    x = jax.device_put(X, NamedSharding(mesh, P()))
    w = jax.device_put(W, NamedSharding(mesh, P(None, "x"), memory_kind="l2"))
    y, report = profiled(jax.jit(jnp.matmul), x, w)
    np.testing.assert_array_equal(y, X @ W)
    assert report.hbm_bytes < W.nbytes / 8 and not report.ignored


def test_l2_is_finite(devices):
    held = [jax.device_put(W, in_l2(devices[0])) for _ in range(2)]
    with pytest.raises(RuntimeError, match="out of L2: 65536 bytes are needed, and 0"):
        jax.device_put(W, in_l2(devices[0]))
    held.pop().delete()
    np.testing.assert_array_equal(jax.device_put(W, in_l2(devices[0])), W)
