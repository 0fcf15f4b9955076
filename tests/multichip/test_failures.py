"""What goes wrong on one chip ends the launch on all, and leaves them fit for use."""

import ctrl_c
import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from libnpu import _client
from npu_visa.errors import TargetError


def on_four(chips, function):
    mesh = Mesh(np.array(chips[:4]), ("x",))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    return jax.jit(mapped)(np.arange(4, dtype=np.float32)).tolist()


def test_mismatched_collectives_are_a_deadlock(chips):
    def function(x):
        return lax.cond(x[0] == 1, lambda: lax.psum(x, "x"), lambda: lax.pmax(x, "x"))

    with pytest.raises(jax.errors.JaxRuntimeError, match="deadlock") as raised:
        on_four(chips, function)
    for chip, op in enumerate(["pmax", "psum", "pmax", "pmax"]):
        assert raised.match(rf"chip {chip} waits at instruction \d+ .* from {op} at {__file__}")
    assert on_four(chips, lambda x: lax.psum(x, "x")) == [6] * 4


def test_loops_of_different_lengths_are_a_deadlock(chips):
    def function(x):
        return lax.fori_loop(0, lax.axis_index("x") // 3 + 1, lambda _, x: lax.psum(x, "x"), x)

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"chip 2 has halted\s+chip 3 waits"):
        on_four(chips, function)


def test_a_failure_on_one_chip_ends_the_launch(chips):
    def refuse_two(x):
        if x[0] == 2:
            raise ValueError("not two")
        return x

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)on chip 2.*not two"):
        on_four(chips, lambda x: lax.psum(jax.pure_callback(refuse_two, x, x), "x"))
    assert on_four(chips, lambda x: lax.psum(jax.pure_callback(np.square, x, x), "x")) == [14] * 4


def test_ctrl_c_ends_an_endless_exchange(chips):
    def function(x):
        return lax.while_loop(lambda x: x[0] >= 0, lambda x: lax.pmax(x, "x"), x)

    with ctrl_c.during_the_next_launch(), pytest.raises(KeyboardInterrupt):
        on_four(chips, function)
    assert on_four(chips, lambda x: lax.psum(x, "x")) == [6] * 4


def test_a_callback_outside_shard_map_runs_once(chips):
    seen = []
    sharding = jax.NamedSharding(Mesh(np.array(chips[:4]), ("x",)), P("x"))

    @jax.jit
    def function(x):
        jax.debug.callback(lambda x: seen.append(x.tolist()), x)
        return jax.pure_callback(np.flip, x, x) + x

    assert function(jax.device_put(np.arange(8, dtype=np.int32), sharding)).tolist() == [7] * 8
    assert seen == [list(range(8))]


@pytest.mark.parametrize(("text", "count"), [("", 1), (" 8 ", 8), ("0", None), ("many", None)])
def test_the_variable_gives_the_count(monkeypatch, text, count):
    monkeypatch.setenv("NPU_CHIPS", text)
    if count:
        assert _client.device_target.__wrapped__().chips == count
    else:
        with pytest.raises(TargetError, match="NPU_CHIPS"):
            _client.device_target.__wrapped__()
