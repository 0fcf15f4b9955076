"""What must hold of the cycles, whatever the program and the chip."""

import dataclasses
import json
import random
from collections import Counter

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from random_programs import (
    Program,
    StaticProgram,
    dram_target,
    random_chip,
    random_function,
    random_target,
    seeds,
)

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage
from libnpu._outputs import Output

tensor = jax.ShapeDtypeStruct


# Seeds, and the kinds of chip that they draw.
CHIPS = [(seed, random_target) for seed in seeds(20)] + [(seed, dram_target) for seed in seeds(6)]


def compile_random(seed, program, base):
    rng = random.Random(seed)
    fn, args = random_function(rng, seed, program)
    module = stage(jax.jit(fn, keep_unused=True), args, {}).module
    return npu_compiler.compile(module, random_chip(rng, base)), args


def cells(target):
    return target.cores * target.matrix.arrays * target.matrix.rows * target.matrix.columns


def assert_every_cycle_is_counted_once(report):
    assert len(report.engines) >= 5 * report.target.cores
    for row in report.engines:
        states = [row.busy, row.idle, *row.stalled.values()]
        assert min(states) >= 0
        assert sum(states) == report.cycles, row
    for rows in (report.kernels, report.scopes, report.lines):
        assert sum(row.cycles for row in rows) == report.cycles


def assert_the_timeline_agrees(report, trace):
    """A DMA's slice also holds its stalls for bandwidth."""
    events = json.loads(trace.read_text())["traceEvents"]
    engines = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    occupied = Counter()
    for event in events:
        if "instruction" in event.get("args", {}):
            occupied[event["pid"] - 1, engines[event["tid"]]] += event["args"]["cycles"]
    for row in report.engines:
        if row.engine != "scalar":
            assert occupied[row.core, row.engine] == row.busy + row.stalled.get("hbm_bandwidth", 0)


def assert_no_resource_outruns_its_peak(report):
    target = report.target
    cycles, lanes = report.cycles - target.launch_cycles, target.cores * target.vector.lanes
    assert report.macs <= report.padded_macs
    assert report.padded_macs <= cycles * (cells(target) * target.matrix.byte_rate + lanes)
    assert report.vector_elements <= cycles * lanes
    assert report.hbm_bytes <= cycles * target.hbm.bytes_per_cycle


@pytest.mark.parametrize(("seed", "base"), CHIPS)
def test_the_accounts_of_a_run_balance(seed, base, tmp_path):
    binary, args = compile_random(seed, Program, base)
    outputs, report = _runtime.run(binary, args, trace=Output(tmp_path / "trace.json"))
    assert_every_cycle_is_counted_once(report)
    assert_the_timeline_agrees(report, tmp_path / "trace.json")
    assert_no_resource_outruns_its_peak(report)
    assert report.hbm_written_bytes >= sum(output.nbytes for output in outputs)

    # An estimate that differs must have said what it assumed.
    estimate = _runtime.run(binary, timing_only=True, trip_counts={"*": 2}, branches={"*": True})
    assert_every_cycle_is_counted_once(estimate.report)
    assert estimate.report.assumptions or estimate.report.cycles == report.cycles


@pytest.mark.parametrize(("seed", "base"), CHIPS)
def test_timing_only_is_exact_when_nothing_depends_on_data(seed, base):
    binary, args = compile_random(seed, StaticProgram, base)
    full = _runtime.run(binary, args).report
    assert _runtime.run(binary, timing_only=True).report == dataclasses.replace(
        full, timing_only=True
    )


def random_product(rng):
    """A function, its arguments and its multiply-accumulates, counted from the shapes alone."""
    dtype = rng.choice([jnp.int8, jnp.bfloat16, jnp.float32])
    batch, (m, k, n) = rng.randint(1, 3), (rng.choice([1, 7, 48, 96, 200]) for _ in range(3))
    if rng.random() < 0.6:
        args = tensor((batch, m, k), dtype), tensor((batch, k, n), dtype)
        return jnp.matmul, args, batch * m * k * n
    size, taps = rng.randint(4, 12), rng.randint(1, 3)
    args = tensor((batch, k, size, size), dtype), tensor((n, k, taps, taps), dtype)
    macs = batch * (size - taps + 1) ** 2 * taps**2 * k * n
    return lambda x, w: lax.conv(x, w, (1, 1), "VALID"), args, macs


@pytest.mark.parametrize("seed", seeds(30))
def test_cycles_are_never_under_the_roofline(seed):
    rng = random.Random(seed)
    target, (fn, args, macs) = random_chip(rng), random_product(rng)
    matrix = target.matrix
    rate = {1: matrix.byte_rate, 2: 1, 4: 1 / matrix.f32_passes}[args[0].dtype.itemsize]
    peak = cells(target) * rate + target.cores * target.vector.lanes
    traffic = sum(x.size * x.dtype.itemsize for x in (*args, jax.eval_shape(fn, *args)))

    report = libnpu.estimate(fn, *args, target=target)
    assert report.hbm_bytes >= traffic
    roofline = max(macs / peak, traffic / target.hbm.bytes_per_cycle)
    assert report.cycles >= target.launch_cycles + roofline


MEMORY_BOUND = [
    jnp.negative,
    lambda x: x * x[::-1] + 1,
    lambda x: x.sum(1),
    lambda x: x - x.max(1, keepdims=True),
    lambda x: x[0] @ x.T,
]


@pytest.mark.parametrize("seed", seeds(15))
def test_halving_the_bandwidth_doubles_a_memory_bound_kernel(seed):
    rng = random.Random(seed)
    # Engines, and enough data in flight, to keep up with the faster memory.
    ample = {"vector.lanes": 64, "sram.bytes": rng.choice([2**17, 2**20]), "matrix.rows": 16}
    chip, bandwidth = libnpu.load_target(random_target(rng), ample), rng.randint(1, 6)
    fn, x = rng.choice(MEMORY_BOUND), tensor([rng.randint(500, 900) for _ in "mn"], jnp.float32)
    slow, fast = (
        libnpu.estimate(fn, x, target=libnpu.load_target(chip, {"hbm.bytes_per_cycle": rate}))
        for rate in (bandwidth, 2 * bandwidth)
    )
    assert slow.cycles / fast.cycles == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("seed", seeds(10))
def test_more_sram_lowers_the_traffic_of_a_large_matmul(seed):
    rng = random.Random(seed)
    # The compiler minimises cycles, so the traffic has to cost some.
    starved = {"hbm.bytes_per_cycle": rng.randint(1, 3), "matrix.rows": 16, "matrix.columns": 16}
    chip = libnpu.load_target(random_chip(rng), starved)
    dtype = rng.choice([jnp.int8, jnp.bfloat16, jnp.float32])
    m, k, n = (rng.randint(500, 900) for _ in range(3))
    args = tensor((m, k), dtype), tensor((k, n), dtype)
    targets = [libnpu.load_target(chip, {"sram.bytes": size}) for size in (2**14, 2**16, 2**18)]
    small, medium, large = (libnpu.estimate(jnp.matmul, *args, target=t).hbm_bytes for t in targets)
    assert small > medium > large
