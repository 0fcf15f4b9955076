"""Ctrl-C ends an endless loop, however it was launched, and the device works afterwards."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ctrl_c
import jax
import numpy as np
import pytest
from jax import lax

import libnpu


@jax.jit
def double_while_positive(x):
    return lax.while_loop(lambda x: x > 0, lambda x: x * 2, x)


def count_for_ever(x):
    """The condition does not depend on data, so a timing-only run never ends either."""
    return lax.while_loop(lambda s: s[0] >= 0, lambda s: (s[0] | 1, s[1] * 2), (0, x))[1]


@pytest.fixture
def one(npu):
    one = jax.device_put(np.float32(1), npu)
    yield one
    assert double_while_positive(-one) == -1


@pytest.fixture
def worker():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def interrupt(fn, *args):
    with ctrl_c.during_the_next_launch(), pytest.raises(KeyboardInterrupt):
        fn(*args)


def test_a_launch(one):
    interrupt(double_while_positive, one)


def test_a_profile_keeps_the_launches_that_finished(one):
    with libnpu.profile() as profile:
        one + one
        interrupt(double_while_positive, one)
    assert profile.report.launches == 1


def test_an_estimate(one):
    interrupt(libnpu.estimate, count_for_ever, one)


def test_cost_analysis(one):
    compiled = jax.jit(count_for_ever).lower(one).compile()
    # JAX holds the GIL throughout, so no thread of this process could press the key.
    press = ["sh", "-c", f"sleep 0.3; kill -INT {os.getpid()}"]
    with ctrl_c.enabled(), pytest.raises(KeyboardInterrupt), subprocess.Popen(press):
        ctrl_c.raise_it_after(jax.errors.JaxRuntimeError, compiled.cost_analysis)


def test_ctrl_c_that_lands_in_a_callback(one):
    def wait(x):
        time.sleep(60)

    interrupt(jax.jit(lambda x: jax.pure_callback(wait, x, x)), one)


def interrupt_worker(worker, fn, *args):
    """The main thread gets KeyboardInterrupt. Returns the worker's future."""
    futures = []

    def submit_and_wait():
        futures.append(worker.submit(lambda: (has_future.wait(), fn(*args))[1]))
        has_future.set()
        time.sleep(60)

    has_future = threading.Event()
    interrupt(submit_and_wait)
    return futures[0]


def test_a_workers_result_is_cancelled_and_its_callbacks_run_again(one, worker):
    seen = []

    @jax.jit
    def logged(x):
        jax.debug.callback(lambda x: seen.append(float(x)), x, ordered=True)
        return double_while_positive(x)

    future = interrupt_worker(worker, logged, one)
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"CANCELLED.*'jit_logged' was interrupted"
    ):
        future.result().block_until_ready()
    assert worker.submit(logged, -one).result() == seen[-1] == -1


def test_a_workers_estimate(one, worker):
    future = interrupt_worker(worker, libnpu.estimate, count_for_ever, one)
    assert isinstance(future.exception(), KeyboardInterrupt)


def test_a_launch_that_is_slow_to_stop_does_not_stop_later_ones(one, worker):
    is_inside, may_leave = threading.Event(), threading.Event()

    def linger(x):
        is_inside.set()
        may_leave.wait()
        return x

    with ctrl_c.enabled():
        worker.submit(jax.jit(lambda x: jax.pure_callback(linger, x, x)), one)
        try:
            is_inside.wait()
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            assert one + one == 2
        finally:
            may_leave.set()
