"""Host time, for the benchmarks that measure it."""

import time

import jax


def seconds(fn, *args):
    start = time.perf_counter()
    jax.block_until_ready(fn(*args))
    return time.perf_counter() - start
