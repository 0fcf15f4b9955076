"""One form for equal kernels: no repeated node, the fewest axes, and axes in layout order."""

from __future__ import annotations

from collections.abc import Hashable

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import (
    LOAD,
    MATMUL,
    NO_ACCESS,
    STORE,
    Access,
    Kernel,
    Node,
    substitute_axes,
)


def canonicalize(kernel: Kernel) -> None:
    """Put the kernel in its canonical form, in place.

    Afterwards every axis is in use, and a tile in SRAM is row-major in the axes' numbers.
    """
    nodes = share_equal_nodes(kernel)
    _coalesce_axes(kernel, nodes)
    order = _layout_order(kernel, nodes)
    if order != list(range(len(kernel.extents))):
        _substitute(kernel, nodes, {axis: Affine.axis(new) for new, axis in enumerate(order)})
        kernel.extents = [kernel.extents[axis] for axis in order]


def structure_of(kernel: Kernel) -> Hashable:
    """A key that is equal for canonical kernels that differ only in their operands.

    Schedules are remembered by it, so it must hold all that the search for one reads. That includes
    the constants of a kernel that takes a maximum, since they decide whether `running_sums` finds a
    softmax there, and so which loops it has.
    """
    nodes = kernel.nodes()
    numbers = {node: number for number, node in enumerate(nodes)}
    rows = []
    for node in nodes:
        args = tuple([numbers[arg] for arg in node.args])
        shifts = tuple([step for _, step in node.access.shifts])
        in_sram = node.tensor.in_sram
        place = (
            node.tensor.size,
            in_sram.partition if in_sram else node.tensor.space,
            node.access.flat,
            node.access.windows,
            shifts,
        )
        rows.append((node.op, node.dtype, args, place, node.folded, kernel.reads_own_output(node)))
    constants = []
    if any(node.op == "rmax" for node in nodes):
        constants = [node.bits if isinstance(node.bits, int) else None for node in nodes]
    return tuple(kernel.extents), kernel.serial, tuple(rows), tuple(constants)


def share_equal_nodes(kernel: Kernel) -> list[Node]:
    """Eliminate common subexpressions, and give the remaining nodes in post order."""
    first: dict[Hashable, Node] = {}
    shared: dict[Node, Node] = {}
    for node in kernel.nodes():
        node.args = tuple([shared[arg] for arg in node.args])
        key = node.op, node.dtype, node.args, node.tensor, node.access, node.bits, node.folded
        shared[node] = first.setdefault(key, node)
    return list(first.values())


def _substitute(kernel: Kernel, nodes: list[Node], images: dict[int, Affine]) -> None:
    for node in nodes:
        node.substitute(images)
    kernel.serial = substitute_axes(kernel.serial, images)


def _coalesce_axes(kernel: Kernel, nodes: list[Node]) -> None:
    """Merge each pair of axes that everything steps through as one."""
    accesses = {node.access for node in nodes if node.access is not NO_ACCESS}
    maps = [dict(index.terms) for access in accesses for index in access.maps]
    groups = list({node.folded for node in nodes} | {kernel.serial})
    traits = {
        axis: ([steps.get(axis, 0) for steps in maps], [axis in group for group in groups])
        for axis in sorted(set().union(*maps, *groups))
    }
    absorbed: dict[int, Affine] = {}
    for inner, (steps, roles) in traits.items():
        while inner not in absorbed:
            wanted = [step * kernel.extents[inner] for step in steps], roles
            others = (axis for axis in traits if axis != inner and axis not in absorbed)
            outer = next((axis for axis in others if traits[axis] == wanted), None)
            if outer is None:
                break
            kernel.extents[inner] *= kernel.extents[outer]
            absorbed[outer] = Affine()
    if absorbed:
        _substitute(kernel, nodes, absorbed)


def _layout_order(kernel: Kernel, nodes: list[Node]) -> list[int]:
    """Follow HBM's order as far as the accesses agree, so that DMA seldom transposes.

    The matrix engine reads any layout, so axes that only its loads walk go last. That leaves long
    rows for the vector work between two products.
    """
    vector_inputs = {arg for node in nodes if node.op != MATMUL for arg in node.args}
    transfers = [node for node in nodes if node.op in (LOAD, STORE)]
    transfers.sort(key=lambda node: (-kernel.size(node.access.axes), node.op != STORE))
    order = _merge_orders([n.access for n in transfers if n.op == STORE or n in vector_inputs])
    order += [axis for axis in _merge_orders([n.access for n in transfers]) if axis not in order]
    unplaced = set().union(*(node.access.axes | node.folded for node in nodes)) - set(order)
    return order + sorted(unplaced)


def _merge_orders(accesses: list[Access]) -> list[int]:
    """Order the axes from the longest step to the shortest. The earlier access wins a dispute."""
    order: list[int] = []
    for access in accesses:
        steps = access.distances
        for axis in sorted(steps, key=lambda axis: -steps[axis]):
            if axis not in order:
                finer = (i for i, a in enumerate(order) if a in steps and steps[a] <= steps[axis])
                order.insert(next(finer, len(order)), axis)
    return order
