"""Launches: donation, threads and errors."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

VALUES = np.arange(100, dtype=np.float32)


def test_results_stay_on_the_device_and_arguments_are_kept(npu):
    x = jax.device_put(VALUES, npu)
    doubled, same = jax.jit(lambda x: (x * 2, x))(x)
    assert doubled.devices() == same.devices() == {npu}
    np.testing.assert_array_equal([doubled, same, x], [VALUES * 2, VALUES, VALUES])


def test_a_donated_argument_becomes_the_result(npu):
    x = jax.device_put(VALUES, npu)
    address = x.unsafe_buffer_pointer()
    result = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert x.is_deleted()
    assert result.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(result, VALUES + 1)


def test_an_array_that_is_donated_and_also_read_is_read_whole(npu):
    values = np.arange(100_000, dtype=np.float32)
    x = jax.device_put(values, npu)
    result = jax.jit(lambda a, b: a + b[::-1], donate_argnums=0)(x, x)
    np.testing.assert_array_equal(result, values + values[::-1])


def test_threads_compile_and_launch_at_once(npu):
    shared = jax.jit(lambda x: x + 1)

    def count(size):
        own = jax.jit(lambda x: x * 2, donate_argnums=0)
        x = jax.device_put(np.zeros(size % 3 + 1, np.int32), npu)
        for _ in range(20):
            x = own(shared(x))
        return x.tolist()

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(count, range(16)))
    assert results == [[2**21 - 2] * (size % 3 + 1) for size in range(16)]


def test_an_unsupported_op_is_named_with_the_users_line(npu):
    def unsupported(x):
        return jax.ffi.ffi_call("no_such_kernel", x)(x)

    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jax.jit(unsupported)(jax.device_put(VALUES, npu))
    line = unsupported.__code__.co_firstlineno + 1
    assert str(caught.value).startswith("UNIMPLEMENTED")
    assert "no_such_kernel" in str(caught.value)
    assert f"test_execute.py:{line}" in str(caught.value)


def test_eager_calls_follow_the_default_device(npu):
    with jax.default_device(npu):
        total = jnp.arange(10).sum()
    assert (total.devices(), int(total)) == ({npu}, 45)
