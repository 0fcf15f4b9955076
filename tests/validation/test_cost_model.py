"""The compiler's predictions, held to the simulator's cycles. docs/timing.md states the bounds."""

import math
import random
import statistics

import jax
import jax.numpy as jnp
import pytest
from compiling import shaped
from random_programs import (
    dram_target,
    odd_target,
    random_chip,
    random_function,
    random_target,
    seeds,
    shared_target,
)

import libnpu
from libnpu import _runtime
from libnpu._jax.staging import stage
from npu_compiler import mlir
from npu_compiler.backend import rates
from npu_compiler.backend.dialect.canonical import structure_of
from npu_compiler.backend.dialect.explain import explain
from npu_compiler.backend.dialect.graph import Graph, all_kernels
from npu_compiler.backend.dialect.kernel import Node
from npu_compiler.backend.dialect.op import Block
from npu_compiler.backend.dialect.values import Register
from npu_compiler.compilation import Compilation
from npu_compiler.job import Job, Signature
from npu_compiler.passes import PASSES, names_through
from npu_visa import assembler, binary, finalizer
from npu_visa.dtypes import BF16, F32, F64, I8
from npu_visa.program import Buffer, Role

# How many times more, or fewer, cycles than predicted a kernel may take.
WORST, TYPICAL = 2, 1.1
# The shortest kernels take under ten cycles, of which rounding to whole ones is a large part.
SLACK_CYCLES = 8


def simulate(program):
    return _runtime.run(binary.encode(finalizer.finalize(program)), timing_only=True).report


def tiled_kernels(fn, args, target):
    """One of each structure."""
    module = stage(jax.jit(fn, keep_unused=True), args, {}).module
    with mlir.context():
        compilation = Compilation(module, Job(target), [])
        while compilation.after != "tile":
            compilation.run(compilation.remaining()[0])
    return {structure_of(k): k for k in all_kernels(compilation.program.main)}.values()


def buffers_of(tensors, role):
    return tuple(Buffer(f"{role.name}{i}", role, t.dtype, t.shape) for i, t in enumerate(tensors))


def cycles_alone(original, target):
    """As a whole program, so that no neighbour hides any of it. Its registers count as 0."""
    kernel = original.copy()
    kernel.schedule, kernel.updates = original.schedule, dict.fromkeys(kernel.updates)
    for node in kernel.nodes():
        if node.access.shifts:
            node.access = node.access._replace(shifts=())
        if isinstance(node.bits, Register):
            node.bits = 0
    inputs, outputs = kernel.operands(), kernel.results()
    signature = Signature(buffers_of(inputs, Role.INPUT), buffers_of(outputs, Role.OUTPUT))
    job = Job(target, signature=signature)
    program = Graph(arguments=inputs, main=Block(ops=[kernel], yields=outputs))
    for step in PASSES[len(names_through("tile")) :]:
        program = step.run(program, job) or program
    # A prediction includes the barrier that would follow.
    barrier = target.barrier_cycles if kernel.schedule.cores > 1 else 0
    return simulate(program).cycles - target.launch_cycles + barrier


def random_kernels(seed, multicasts, has_dram):
    rng = random.Random(seed)
    fn, args = random_function(rng, seed)
    target = random_chip(rng, rng.choice([random_target, odd_target]))
    if multicasts:
        target = shared_target(rng, lambda _: target)
    if has_dram:
        target = dram_target(rng, lambda _: target)
    kernels = tiled_kernels(fn, args, target)
    return [(kernel, target) for kernel in kernels if bool(kernel.schedule.cuts) == multicasts]


def error_of(predicted, simulated):
    return max(predicted, simulated) / min(predicted, simulated)


@pytest.mark.parametrize(("multicasts", "has_dram"), [(False, False), (True, False), (False, True)])
def test_each_kernel_takes_about_the_cycles_predicted(multicasts, has_dram):
    errors, misses = [], []
    for seed in seeds(60):
        for kernel, target in random_kernels(seed, multicasts, has_dram):
            cycles = kernel.schedule.predicted.cycles, cycles_alone(kernel, target)
            errors.append(error_of(*cycles))
            if max(cycles) > WORST * min(cycles) + SLACK_CYCLES:
                misses.append(f"seed {seed} takes {cycles[1]} cycles: {explain(kernel)}")
    assert not misses
    assert statistics.median(errors) <= TYPICAL


@pytest.mark.parametrize(
    ("fn", "shape", "keys"),
    [
        (lambda x: jnp.ones_like(x), (8,), {"hbm.latency_cycles": 500}),
        (lambda x: x.at[x].get(mode="promise_in_bounds"), (8,), {"hbm.latency_cycles": 500}),
        (lambda x: x + x[::-1], (9000,), {"scalar.scoreboard_entries": 1, "sram.bytes": 1024}),
        (lambda x: x + x[::-1], (8,), {"hbm.latency_cycles": 1}),
        (lambda x: x.T, (24, 4), {"cores": 4, "vector.lanes": 1, "hbm.burst_bytes": 4}),
        (lambda x: x + 1, (9000,), {"dma.setup_cycles": 50, "sram.bytes": 1024}),
        (lambda x: x + 1, (90000,), {"dma.store_bytes_per_cycle": 2}),
        (lambda x: x.sum(1), (300, 300), {"vector.reduction_factor": 9}),
    ],
    ids=[
        *("no load", "a load that waits for another", "a full scoreboard", "no loop", "thin tiles"),
        *("setups", "narrow stores", "slow reductions"),
    ],
)
def test_the_model_knows_what_holds_a_kernel_up(fn, shape, keys):
    target = libnpu.load_target("tiny", {"cores": 1, **keys})
    (kernel,) = tiled_kernels(fn, [shaped(*shape, dtype=jnp.int32)], target)
    assert error_of(kernel.schedule.predicted.cycles, cycles_alone(kernel, target)) < 1.2


@pytest.mark.parametrize(("rows", "width"), [(9, 67), (3, 240)])
def test_a_scatter_that_combines_waits_only_where_its_rows_may_meet(rows, width):
    def fn(x, index, updates):
        return x.at[index].add(updates, unique_indices=True, mode="promise_in_bounds")

    target = libnpu.load_target("tiny", {"hbm.latency_cycles": 200, "sram.bytes": 1024})
    args = [shaped(*shape, dtype=jnp.int32) for shape in ((20, width), (rows,), (rows, width))]
    (kernel,) = (kernel for kernel in tiled_kernels(fn, args, target) if kernel.scatters)
    assert error_of(kernel.schedule.predicted.cycles, cycles_alone(kernel, target)) < 1.5


def run_instruction(instruction, target):
    listing = f".input x u8[4194304]\n.kernel k\n.tile t u8[1048576]\n{instruction}\n"
    return simulate(assembler.parse(listing, "test.visa", target, {"sram.bytes": 2**20}))


def busy_cycles(report, engine):
    return max(row.busy for row in report.engines if row.engine == engine)


def one_random_core(rng):
    keys = {"cores": 1, "matrix.pass_latency_cycles": rng.choice([0, 5])}
    keys["matrix.shared_port"] = rng.random() < 0.5
    return libnpu.load_target(random_chip(rng, rng.choice([random_target, odd_target])), keys)


def test_a_product_takes_exactly_the_cycles_predicted():
    for rng in map(random.Random, seeds(150)):
        target, dtype = one_random_core(rng), rng.choice([I8, BF16, F32])
        m, n, k = (rng.choice([1, rng.randint(2, 20), rng.randint(20, 200)]) for _ in range(3))
        result = "i32" if dtype is I8 else "f32"
        plain, swapped = (
            busy_cycles(run_instruction(instruction, target), "matrix")
            for instruction in (
                f"matmul {result}[{rows},{columns}]@t, {dtype}[{rows},{k}]@t+262144, "
                f"{dtype}[{k},{columns}]@t+524288, 0, 0"
                for rows, columns in ((m, n), (n, m))
            )
        )
        assert rates.product_cycles(target, (dtype, dtype), m, n, k) == min(plain, swapped)
        assert rates.prefers_swapped(target, (dtype, dtype), m, n, k) == (swapped < plain)


def test_a_vector_instruction_takes_exactly_the_cycles_predicted():
    for rng in map(random.Random, seeds(150)):
        factor = {"vector.slow_factor": rng.randint(1, 9)}
        target, size = libnpu.load_target(one_random_core(rng), factor), rng.randint(1, 3000)
        op, dtype = rng.choice(["vneg", "vexp", "vsqrt"]), rng.choice([F32, F64])
        report = run_instruction(f"{op} {dtype}[{size}]@t, {dtype}[{size}]@t", target)
        predicted = rates.vector_cycles(target, size, rates.slowdown_of(target, Node(op, dtype)))
        assert predicted == busy_cycles(report, "vector")


def test_a_queue_takes_the_cycles_predicted_rounded_up():
    for rng in map(random.Random, seeds(150)):
        ample = {"hbm.bytes_per_cycle": 2**20, "dma.stride_penalty": rng.randint(1, 9)}
        target = libnpu.load_target(one_random_core(rng), ample)
        dtype, size, stride = rng.choice([I8, BF16, F32]), rng.randint(2, 3000), rng.randint(1, 2)
        report = run_instruction(f"load {dtype}[{size}:{stride}]@t, {dtype}[{size}]@x", target)
        predicted = rates.queue_cycles(target, size * dtype.bytes, stride > 1, is_store=False)
        assert math.ceil(predicted) == busy_cycles(report, "dma_in")


@pytest.mark.parametrize("is_aligned", [True, False])
def test_a_transfer_touches_the_bursts_predicted(is_aligned):
    """Exactly, if its rows are whole bursts. Otherwise, to within a burst for each row."""
    for rng in map(random.Random, seeds(150)):
        target, dtype = one_random_core(rng), rng.choice([I8, BF16, F32])
        burst, rows = target.hbm.burst_bytes, rng.randint(1, 40)
        unit = burst // dtype.bytes if is_aligned else 1
        length = unit * rng.randint(1, 40)
        pitch = length + unit * rng.choice([0, rng.randint(1, 80)])
        region = f"{dtype}[{rows},{length}:{pitch},1]@x+{unit * dtype.bytes * rng.randrange(9)}"
        report = run_instruction(f"load {dtype}[{rows},{length}]@t, {region}", target)
        predicted = rates.burst_bytes(target, dtype.bytes, [(pitch, rows), (1, length)])
        assert abs(predicted - report.hbm_read_bytes) <= (0 if is_aligned else rows * burst)
