"""Find the large intermediates that may be cheaper to compute again than to store.

A product over a short axis, such as attention's scores, is far larger than its operands, and so is
each map of it. No single merge pays while another of those is still stored, so they are judged
together: every kernel that folds them computes them itself, and only rows' statistics are stored.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from npu_compiler.backend.dialect.kernel import LOAD, MATMUL, Kernel, free_axes, product_axes
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.values import Value
from npu_compiler.backend.fuse.traits import contracts, is_repeatable, reduces
from npu_compiler.backend.rates import product_cycles
from npu_visa.target import Target


@dataclass(slots=True, eq=False)
class Group:
    """Positions of kernels in their block."""

    # The products and the maps, which are computed wherever they are needed.
    repeated: set[int] = field(default_factory=set)
    # Reductions of those. Each may join a kernel that goes through the same rows.
    statistics: set[int] = field(default_factory=set)
    # Every other kernel that reads one of the large intermediates.
    consumers: set[int] = field(default_factory=set)

    @property
    def positions(self) -> list[int]:
        return sorted(self.repeated | self.statistics | self.consumers)

    def absorb(self, other: Group) -> None:
        self.repeated |= other.repeated
        self.statistics |= other.statistics
        self.consumers |= other.consumers


def _inflates(kernel: Kernel, target: Target) -> bool:
    """Whether it is a product that takes less time than writing its result and reading it back."""
    nodes, result = kernel.nodes(), kernel.outputs[0]
    products = [node for node in nodes if node.op == MATMUL]
    if len(products) != 1 or not is_repeatable(kernel):
        return False
    free, (product,) = free_axes(nodes), products
    if any(kernel.size(free[arg]) >= result.size for arg in product.args):
        return False
    left, right = (free[arg] for arg in product.args)
    batch, m, n, k = map(kernel.size, product_axes(product.folded, left, right))
    cycles = batch * product_cycles(target, [arg.dtype for arg in product.args], m, n, k)
    return bool(cycles / target.cores < 2 * result.bytes / target.hbm_rate)


def groups_in(
    ops: Sequence[Op | None], stored: Collection[Value | int], target: Target
) -> list[Group]:
    """`stored` is what must be stored in any case. Each group has at least one statistic."""
    owners: dict[Value, Group] = {}
    large: set[Value] = set()
    # For what comes of indices and constants alone, as a mask does: the kernels that make it.
    counted: dict[Value, set[int]] = {}
    for position, kernel in enumerate(ops):
        if not isinstance(kernel, Kernel) or kernel.serial:
            continue
        result = kernel.outputs[0]
        loaded = [node.tensor for node in kernel.nodes() if node.op == LOAD]
        can_move = len(kernel.stores) == 1 and not kernel.updates and not result.is_on_host
        is_map = can_move and not reduces(kernel)
        sizes = [tensor.size for tensor in loaded if tensor in large]
        groups = [*dict.fromkeys(owners[tensor] for tensor in loaded if tensor in owners)]
        is_small = all(tensor in owners or tensor in counted for tensor in loaded)
        if is_map and all(tensor in counted for tensor in loaded):
            counted[result] = {position}.union(*(counted[tensor] for tensor in loaded))
            continue
        if not sizes and can_move and result not in stored and _inflates(kernel, target):
            owners[result] = Group(repeated={position})
            large.add(result)
            continue
        if not sizes and not (is_map and is_small):
            continue
        group, *others = groups
        for other in others:
            group.absorb(other)
            owners.update([(tensor, group) for tensor in owners if owners[tensor] is other])
        group.repeated.update(*(counted.get(tensor, ()) for tensor in loaded))
        if is_map and result not in stored and all(size == result.size for size in sizes):
            group.repeated.add(position)
            owners[result] = group
            large.update([result] if sizes else [])
        elif can_move and reduces(kernel) and not contracts(kernel):
            group.statistics.add(position)
            owners[result] = group
        elif sizes:
            group.consumers.add(position)
    return [group for group in dict.fromkeys(owners.values()) if group.statistics]
