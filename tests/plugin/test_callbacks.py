"""Host callbacks, which travel through send and recv."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import libnpu

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def x(npu):
    return jax.device_put(VALUES, npu)


def test_pure_callback_takes_and_gives_several_arrays(x):
    def on_host(a, b):
        return np.asarray(a) - np.asarray(b), np.int8(7), np.zeros(0, np.float32)

    def fn(x):
        shapes = x, jax.ShapeDtypeStruct((), np.int8), jax.ShapeDtypeStruct((0,), np.float32)
        difference, seven, _ = jax.pure_callback(on_host, shapes, x * 3, x)
        return difference + seven

    np.testing.assert_array_equal(jax.jit(fn)(x), VALUES * 2 + 7)


def test_empty_operands_reach_the_callback(x):
    def rows(*arrays):
        return np.int32([len(array) for array in arrays])

    def fn(*arrays):
        return jax.pure_callback(rows, jax.ShapeDtypeStruct((len(arrays),), np.int32), *arrays)

    assert jax.jit(lambda x: fn(x[:0], x, x[:1, :0]))(x).tolist() == [0, 2, 1]
    assert jax.jit(lambda x: fn(x[:0]))(x).tolist() == [0]


def test_ordered_callbacks_run_in_order_inside_a_loop(x):
    seen = []

    def step(i, total):
        io_callback(lambda i: seen.append(int(i)), None, i, ordered=True)
        return total + i

    count = jax.jit(lambda x: jax.lax.fori_loop(0, 4, step, x))
    np.testing.assert_array_equal(count(count(x)), VALUES + 12)
    jax.effects_barrier()
    assert seen == [0, 1, 2, 3] * 2


def test_debug_print_prints_each_use(x, capsys):
    @jax.jit
    def fn(x):
        jax.debug.print("sum {}", x.sum(), ordered=True)
        jax.debug.print("sum {}", (x * 2).sum(), ordered=True)
        jax.debug.print("done")
        return x

    fn(x)
    jax.effects_barrier()
    printed = capsys.readouterr().out.splitlines()
    printed.remove("done")
    assert printed == ["sum 15.0", "sum 30.0"]


def test_a_callback_may_use_the_device(x, npu):
    def on_host(a):
        return np.asarray(jnp.flip(jax.device_put(a, npu)))

    flipped = jax.jit(lambda x: jax.pure_callback(on_host, x, x))(x)
    np.testing.assert_array_equal(flipped, np.flip(VALUES))


def test_a_callbacks_exception_fails_the_launch_and_no_more(x):
    def on_host(_):
        raise ValueError("not today")

    with pytest.raises(Exception, match="not today"):
        jax.jit(lambda x: jax.pure_callback(on_host, x, x))(x).block_until_ready()
    np.testing.assert_array_equal(x + 1, VALUES + 1)


def test_the_report_lists_callbacks(x):
    with libnpu.profile() as profile:
        jax.jit(lambda x: jax.pure_callback(np.asarray, x, x))(x)
    transfers = {(row.direction, row.count, row.bytes) for row in profile.report.host_callbacks}
    assert transfers == {("send", 1, 24), ("recv", 1, 24)}
    assert "Host callback: test_callbacks.py" in str(profile.report)


def test_callbacks_on_cpu_are_left_alone(npu):
    assert jax.jit(lambda x: jax.pure_callback(np.negative, x, x))(np.float32(2)) == -2
