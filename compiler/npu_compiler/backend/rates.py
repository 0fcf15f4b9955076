"""What the target's engines charge for a tile. Sizes are numbers, or arrays of candidates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npu_compiler.backend.dialect.kernel import Node
from npu_visa.dtypes import DType
from npu_visa.target import Target

Sizes = Any
# Those of a product's two operands.
Factors = Sequence[DType]


def ceil_div(a: Sizes, b: Sizes) -> Sizes:
    return np.ceil(a / b)


def _matrix_cycles(target: Target, types: Factors, m: Sizes, n: Sizes, k: Sizes) -> Sizes:
    """An m by k operand streams past a k by n operand that the array holds."""
    matrix = target.matrix
    speed = matrix.speed_of(*types)
    assert speed is not None
    depth = matrix.rows * speed.rate
    passes = ceil_div(ceil_div(k, depth) * ceil_div(n, matrix.columns), matrix.arrays)
    if matrix.overlap_weight_load:
        each = m + matrix.rows if matrix.shared_port else np.maximum(m, matrix.rows)
    else:
        each = m + 2 * matrix.rows + matrix.columns - 2
    return passes * (each + matrix.pass_latency_cycles) * speed.passes


def prefers_swapped(target: Target, types: Factors, m: int, n: int, k: int) -> bool:
    """Whether the array is faster holding the left operand of a product than the right."""
    return bool(_matrix_cycles(target, types, n, m, k) < _matrix_cycles(target, types, m, n, k))


def product_cycles(target: Target, types: Factors, m: Sizes, n: Sizes, k: Sizes) -> Sizes:
    """With whichever operand in the array is faster."""
    return np.minimum(
        _matrix_cycles(target, types, m, n, k), _matrix_cycles(target, types, n, m, k)
    )


def slowdown_of(target: Target, node: Node) -> int:
    """The vector engine's cycles for each full set of lanes, if the operands are dense."""
    vector = target.vector
    slowdown = vector.slow_factor if node.is_slow else 1
    return slowdown * (vector.reduction_factor if node.folded else 1)


def vector_cycles(target: Target, elements: Sizes, slowdown: int) -> Sizes:
    return ceil_div(elements, target.vector.lanes) * slowdown


def queue_cycles(target: Target, sram_bytes: Sizes, is_strided: Sizes, is_store: bool) -> Sizes:
    """How long a transfer occupies its queue, if HBM keeps up. It is not rounded."""
    slowdown = np.where(is_strided, target.dma.stride_penalty, 1)
    cycles = sram_bytes * slowdown / target.queue_rate
    limit = target.dma.store_bytes_per_cycle
    return np.maximum(cycles, sram_bytes / limit) if is_store and limit else cycles


def burst_bytes(target: Target, element_bytes: float, dims: Iterable[tuple[int, Sizes]]) -> Sizes:
    """The bytes of all the bursts that a region touches. Its dims are (stride, extent)."""
    burst = target.hbm.burst_bytes
    runs: Sizes = 1
    run: Sizes = element_bytes
    overhang: Sizes = 0
    for stride, extent in sorted(dims, key=lambda dim: dim[0]):
        pitch = stride * element_bytes
        continues = pitch < run + burst
        if pitch % burst and stride > 1:
            # Runs at such a pitch start at different places within a burst.
            drift = burst - math.gcd(math.ceil(pitch), burst)
            overhang = np.maximum(overhang, np.where(continues, 0, drift))
        runs = np.where(continues, runs, runs * extent)
        run = np.where(continues, run + (extent - 1) * pitch, run)
    # A run that is no whole number of bursts starts anywhere within one.
    return runs * (run + np.maximum(overhang, np.where(run % burst, burst - element_bytes, 0)))
