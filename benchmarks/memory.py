"""Resident host memory after many launches and compiles, over what it was a tenth of the way in.

Each case runs in a process of its own, on the NPU and on XLA:CPU, whose growth is JAX's own. It
needs Linux.
"""

import argparse
import contextlib
import gc
import logging
import multiprocessing
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import libnpu

LAUNCHES, COMPILES = 100_000, 2_000
HOST = np.ones((32, 32), np.float32)


def with_transfers(device):
    square = jax.jit(lambda x: x @ x)
    while True:
        yield np.asarray(square(jax.device_put(HOST, device)))


def with_donation(device):
    step, x = jax.jit(jnp.tanh, donate_argnums=0), jax.device_put(HOST, device)
    while True:
        x = step(x)
        yield x


def in_a_profile(device):
    with libnpu.profile():
        yield from with_donation(device)


def with_callbacks(device):
    ask, x = jax.jit(lambda x: jax.pure_callback(np.asarray, x, x)), jax.device_put(HOST, device)
    while True:
        yield ask(x)


def with_collectives(device):
    mesh = jax.sharding.Mesh(np.array(device.client.devices()), ("x",))
    center = jax.jit(lambda x: x - x.mean())
    x = jax.device_put(HOST, jax.NamedSharding(mesh, jax.P("x")))
    while True:
        yield center(x)


def failing(device):
    def refuse(_):
        raise ValueError("refused")

    logging.disable(logging.ERROR)  # JAX logs each failure.
    ask, x = jax.jit(lambda x: jax.pure_callback(refuse, x, x)), jax.device_put(HOST, device)
    while True:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            ask(x).block_until_ready()
        yield


def distinct_programs(device, finish=lambda x: lax.reduce_max(x, [0])):
    """Each has shapes and constants of its own, and is launched once."""
    for number in range(COMPILES):
        x = jax.device_put(np.ones((8 + number % 50, 8 + number // 50), np.float32), device)
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda x, n=number: finish(lax.tanh(lax.dot(x.T, x) + np.float32(n))))(x)
        # JAX would otherwise keep what it learned of every shape.
        if number % 50 == 49:
            jax.clear_caches()
        yield


def refused_programs(device):
    return distinct_programs(device, lambda x: jax.ffi.ffi_call("no_such_kernel", x)(x))


CASES = {
    "launches with transfers": (with_transfers, LAUNCHES),
    "launches with donation": (with_donation, LAUNCHES),
    "launches in a profile": (in_a_profile, LAUNCHES),
    "launches with a callback": (with_callbacks, LAUNCHES),
    "launches on two chips": (with_collectives, LAUNCHES),
    "launches that fail": (failing, LAUNCHES // 10),  # JAX takes milliseconds over each.
    "compiles": (distinct_programs, COMPILES),
    "compiles that fail": (refused_programs, COMPILES),
}


def resident_mib():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure(name, platform):
    """MiB after a tenth of the steps, and after all."""
    case, count = CASES[name]
    steps, sizes = case(jax.devices(platform)[0]), []
    for done in range(1, count + 1):
        jax.block_until_ready(next(steps))
        if done in (count // 10, count):
            sizes.append(resident_mib())
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="run only the matching cases")
    chosen = parser.parse_args().k
    os.environ.update(NPU_CACHE="off", NPU_CHIPS="2", JAX_NUM_CPU_DEVICES="2")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in (name for name in CASES if chosen in name):
            print(f"{CASES[name][1]:7,} {name:26}", end="")
            for platform in ("npu", "cpu"):
                early, late = pool.apply(measure, (name, platform))
                row = f"  {platform} {early:5.1f} to {late:5.1f} MiB, {late / early:5.3f}x"
                print(row, end="", flush=True)
            print()


if __name__ == "__main__":
    main()
