"""A kernel's operands in HBM, and the same kernel reading copies of them that lie on the chip."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine, row_major_strides
from npu_compiler.backend.dialect.graph import Preload
from npu_compiler.backend.dialect.kernel import LOAD, Access, Kernel, Node
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.dram import hbm_cycles
from npu_compiler.backend.tile.search import schedule_of
from npu_visa.isa import MAX_RANK
from npu_visa.program import Space
from npu_visa.target import Target


class LoadedRegion(NamedTuple):
    """All that a load reads, as dimensions in HBM's order. Each is an axis or a window."""

    position: int  # Among the kernel's loads.
    load: Node
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # The load's way through a dense copy.
    within: Access

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.load.dtype.bytes

    def cycles(self, target: Target) -> float:
        """How long HBM takes to send it."""
        dims = list(zip(map(abs, self.strides), self.shape))
        return float(hbm_cycles(target, self.load.dtype.bytes, dims))

    def preload(self, space: Space) -> Preload:
        load = self.load
        flat = Affine.of(load.access.flat.offset, enumerate(self.strides))
        copy = Tensor(load.dtype, self.shape, space=space)
        return Preload(copy, load.tensor, Access(flat, (), load.access.shifts), load.source)


def operands_of(kernel: Kernel) -> list[LoadedRegion]:
    """Those that a preload could bring."""
    found = []
    for position, load in enumerate(kernel.loads()):
        is_plain = not (load.args or load.dtype.is_packed or kernel.reads_own_output(load))
        if is_plain and load.tensor.space is Space.HBM and not load.tensor.in_sram:
            operand = _operand(position, load, kernel.extents)
            if len(operand.shape) <= MAX_RANK and operand.bytes <= load.tensor.bytes:
                found.append(operand)
    return found


def _operand(position: int, load: Node, extents: list[int]) -> LoadedRegion:
    terms, windows = load.access.flat.terms, load.access.windows
    dims = [(step, extents[axis]) for axis, step in terms]
    dims += [(window.stride, window.size) for window in windows]
    order = sorted(range(len(dims)), key=lambda i: -abs(dims[i][0]))
    shape = tuple([dims[i][1] for i in order])
    dense = dict(zip(order, row_major_strides(shape)))
    flat = Affine(0, tuple([(axis, dense[i]) for i, (axis, _) in enumerate(terms)]))
    within = tuple([w._replace(stride=dense[i]) for i, w in enumerate(windows, len(terms))])
    return LoadedRegion(
        position, load, shape, tuple([dims[i][0] for i in order]), Access(flat, within)
    )


def with_preloads(
    kernel: Kernel, operands: Iterable[LoadedRegion], space: Space
) -> tuple[Kernel, list[Preload]]:
    loads = (kernel := kernel.copy()).loads()
    preloads = []
    for operand in operands:
        preloads.append(preload := operand.preload(space))
        loads[operand.position].tensor = preload.destination
        loads[operand.position].access = operand.within
    return kernel, preloads


def with_copies(kernel: Kernel, copies: Mapping[Tensor, Tensor]) -> Kernel:
    """It reads those in place of the whole tensors that they are copies of."""
    kernel = kernel.copy()
    for node in kernel.nodes() if copies else ():
        if node.op == LOAD:
            node.tensor = copies.get(node.tensor, node.tensor)
    return kernel


def scheduled(kernel: Kernel, target: Target) -> float:
    """Give it a schedule. Its predicted cycles are infinite if none fits."""
    kernel.schedule = schedule_of(kernel, target)
    return kernel.schedule.predicted.cycles if kernel.schedule else math.inf
