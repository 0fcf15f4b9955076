"""Which core touches which elements, when a kernel gives each core a range of one axis.

A kernel over [8, 6] that splits axis 1 between two cores, and its access d0 * 6 + d1:

    elements     0 1 2 3 4 5   6 7 8 9 10 11  ...         period 6, block 3
    core         0 0 0 1 1 1   0 0 0 1 1  1

Two accesses of one partition meet only within a core, however their kernels number their axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.kernel import LOAD, NO_AXES, Access, Kernel, Node
from npu_compiler.backend.dialect.values import Partition
from npu_compiler.backend.rounding import divide_up


class Split(NamedTuple):
    """How cores divide a kernel: core c takes `chunk` steps of `axis`, from c * chunk.

    A kernel that runs on one core has no such axis.
    """

    cores: int
    axis: int | None = None
    chunk: int = 0

    def admits(self, tile: int, extent: int) -> bool:
        """Whether tiles of this size, dealt out in equal ranges, give each core its chunk."""
        per_core, rest = divmod(self.chunk, tile)
        return not rest and divide_up(extent, tile) == self.cores * per_core


ONE_CORE = Split(1)


def banded_axes(kernel: Kernel) -> Axes:
    """The axes that its folds' bands move along.

    Their tiles may be taken in another order, so that each core skips about as much.
    """
    return NO_AXES.union(*[node.access.axes for node in kernel.nodes() if node.folded])


def split_of(kernel: Kernel) -> Split | None:
    """The split that its schedule makes, or None if the cores' tiles follow no one axis."""
    assert kernel.schedule is not None
    tiles, cores = kernel.schedule.tiles, kernel.schedule.cores
    if cores == 1:
        return ONE_CORE
    if len(cuts := kernel.schedule.cuts) > 1:
        return None
    axes = cuts[0].axes if cuts else kernel.schedule.order
    axis = next(axis for axis in axes if tiles[axis] < kernel.extents[axis])
    per_core, rest = divmod(divide_up(kernel.extents[axis], tiles[axis]), cores)
    if rest or axis in banded_axes(kernel):
        return None
    return Split(cores, axis, per_core * tiles[axis])


def partition_of(node: Node, extents: Sequence[int], split: Split | None) -> Partition | None:
    """How the split divides the tensor of this load or store, or None if that is no partition."""
    access, size = node.access, node.tensor.size
    is_indexed = len(node.args) > (0 if node.op == LOAD else 1)
    if split is None or is_indexed or node.dtype.bits != node.tensor.dtype.bits:
        return None
    if split.axis not in access.axes:
        return Partition(split.cores, size, size)
    step = next((step for axis, step in access.flat.terms if axis == split.axis), 0)
    if step <= 0 or size % (period := step * extents[split.axis]):
        return None
    # All else must step by whole periods, or stay within one step of the split axis.
    finer = [(a, s) for a, s in access.flat.terms if a != split.axis and s % period]
    low, high = Affine(access.flat.offset % period, tuple(finer)).bounds(extents)
    for window in access.windows:
        reach = (window.size - 1) * window.stride if window.stride % period else 0
        low, high = low + min(reach, 0), high + max(reach, 0)
    if low < 0 or high >= step or any(shift % period for _, shift in access.shifts):
        return None
    return Partition(split.cores, period, step * split.chunk)


def within_part(access: Access, partition: Partition) -> Access:
    """The same elements in the first core's part, where the other cores' blocks are left out."""
    _, period, block = partition
    if block == period:
        return access

    def shrunk(step: int) -> int:
        return step if step % period else step // period * block

    periods, offset = divmod(access.flat.offset, period)
    terms = tuple([(axis, shrunk(step)) for axis, step in access.flat.terms])
    return Access(
        Affine(periods * block + offset, terms),
        tuple([window._replace(stride=shrunk(window.stride)) for window in access.windows]),
        tuple([(register, shrunk(step)) for register, step in access.shifts]),
    )


def local_access(node: Node) -> Access:
    """Where a load or a store of a resident tensor goes, within a core's own part."""
    assert node.tensor.in_sram is not None
    return within_part(node.access, node.tensor.in_sram.partition)


def unit_axis(node: Node) -> int | None:
    """The axis, if any, along which it walks a resident tensor element by element."""
    return next((axis for axis, step in local_access(node).flat.terms if step == 1), None)
