"""Decide which kernels to merge. Each sweep offers some of a block's kernels to their users."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

from npu_compiler.backend.dialect.canonical import canonicalize, structure_of
from npu_compiler.backend.dialect.graph import overwritten_by
from npu_compiler.backend.dialect.kernel import (
    Kernel,
    free_axes,
)
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.fuse.arrivals import Arrivals
from npu_compiler.backend.fuse.inline import inline
from npu_compiler.backend.fuse.recompute import Group, groups_in
from npu_compiler.backend.fuse.traits import (
    accesses_to,
    compares,
    contracts,
    count_products,
    dequantizes,
    is_cheaper_than_a_load,
    is_repeatable,
    reduces,
)
from npu_compiler.backend.prices import prices_of
from npu_compiler.backend.tile.search import schedule_of
from npu_visa.target import Target

# Bounds on a kernel, so that its tiles stay large and merging stays quick.
_MAX_NODES = 160
_MAX_TRANSFERS = 24
_MAX_REGISTERS = 48
_MAX_PRODUCTS = 3
_SRAM_PER_NODE = 256
# A producer may be computed again in each of this many users, to save storing it.
_MAX_RECOMPUTES = 3

# For each user that a producer is to be merged into, the results that it is to store.
_Plan = dict[int, list[Tensor]]
_Prices = Callable[[list[Kernel], list[Kernel]], tuple[float, float]]


def fuse_block(block: Block, target: Target, arrivals: Arrivals | None = None) -> None:
    fuser = _fused(block, target, arrivals, may_be_rough=True)
    # A rough price does not show that a kernel can be tiled. `tile` reuses what is found here.
    if not all(schedule_of(kernel, target) for kernel in fuser.kernels()):
        fuser = _fused(block, target, arrivals, may_be_rough=False)
    block.ops = [op for op in fuser.ops if op is not None]


def _fused(block: Block, target: Target, arrivals: Arrivals | None, may_be_rough: bool) -> _Fuser:
    prices = partial(prices_of, target=target, may_be_rough=may_be_rough)
    fuser = _Fuser(block, target, prices, arrivals)
    # A model's layers are alike, so most groups have been judged before.
    verdicts: dict[Hashable, bool] = {}
    for group in fuser.groups():
        alone, renumbered = fuser.excerpt(group)
        key = _structure_of_block(alone)
        if key not in verdicts:
            stores, recomputes = _Fuser(alone, target, prices), _Fuser(alone, target, prices)
            recomputes.recompute(renumbered)
            before, after = (each.merge_all().kernels() for each in (stores, recomputes))
            stored, recomputed = prices(before, after)
            verdicts[key] = recomputed < stored
        if verdicts[key]:
            fuser.recompute(group)
    return fuser.merge_all()


def _structure_of_block(block: Block) -> Hashable:
    numbers: dict[object, int] = {}
    kernels = [op for op in block.ops if isinstance(op, Kernel)]
    values = [*(v for op in kernels for v in (*op.operands(), *op.results())), *block.yields]
    wiring = [numbers.setdefault(value, len(numbers)) for value in values]
    return (*map(structure_of, kernels), *wiring)


def _same_loops(a: Kernel, b: Kernel) -> bool:
    """Whether the one folds as many different sets of axes as the other."""
    return len({node.folded for node in a.nodes()}) == len({node.folded for node in b.nodes()})


class _Fuser:
    def __init__(
        self, block: Block, target: Target, prices: _Prices, arrivals: Arrivals | None = None
    ) -> None:
        self._target, self._prices, self._arrivals = target, prices, arrivals
        self._max_nodes = min(_MAX_NODES, target.sram.bytes // _SRAM_PER_NODE)
        # An op keeps its position. The last stands for the block's yields.
        self.ops: list[Op | None] = [*block.ops, None]
        self._users: dict[Value | int, set[int]] = defaultdict(set)
        self._overwrites: dict[Value, list[int]] = defaultdict(list)
        self._changed: set[int] = set()
        # A model's layers are alike, so most merges that do not pay have been priced before.
        self._declined: set[Hashable] = set()
        for position, op in enumerate(block.ops):
            for value in op.operands():
                self._users[value].add(position)
            for prior in overwritten_by(op):
                self._overwrites[prior].append(position)
        kernels = (op for op in block.ops if isinstance(op, Kernel))
        stores = (store for kernel in kernels for store in kernel.stores)
        self._exponentials = {store.tensor for store in stores if store.args[0].op == "vexp"}
        for yielded in block.yields:
            self._users[yielded].add(len(block.ops))

    def merge_all(self) -> _Fuser:
        self.sweep(self.merge_map, self.producers(lambda kernel: not reduces(kernel)))
        self.sweep(self.merge_into_epilogue, self.producers(reduces))
        self.sweep(self.merge_if_faster, self.producers(lambda kernel: not contracts(kernel)))
        # One merge of two products often rules out another, so the largest result goes first.
        products = sorted(self.producers(contracts), key=self.result_bytes, reverse=True)
        self.sweep(self.merge_if_faster, products)
        return self

    def kernels(self) -> list[Kernel]:
        return [op for op in self.ops if isinstance(op, Kernel)]

    def groups(self) -> list[Group]:
        others = {at for at, op in enumerate(self.ops) if not isinstance(op, Kernel)}
        stored = {value for value, users in self._users.items() if not others.isdisjoint(users)}
        return groups_in(self.ops, stored, self._target)

    def excerpt(self, group: Group) -> tuple[Block, Group]:
        """The group's kernels as a block of their own, and the group within that."""
        positions = [at for at in group.positions if self.ops[at] is not None]
        kernels = [self._kernel(at) for at in positions]
        needed = [t for kernel in kernels for t in kernel.outputs if self._users[t] - {*positions}]
        parts = group.repeated, group.statistics, group.consumers
        renumbered = ({i for i, at in enumerate(positions) if at in part} for part in parts)
        return Block([*kernels], [*needed]), Group(*renumbered)

    def recompute(self, group: Group) -> None:
        def merge(position: int, producer: Kernel, users: list[int]) -> None:
            if position in group.repeated:
                plans: list[_Plan] = [{user: []} for user in users]
            else:
                plans = [{users[0]: self._needed_elsewhere(producer, users[0])}]
            for plan in (plan for plan in plans if members.issuperset(plan)):
                for user, merged in (self._try(position, producer, plan) or {}).items():
                    if position in group.repeated or _same_loops(merged, self._kernel(user)):
                        self._commit(position, user, merged)
            self._changed.clear()  # These are canonical already.

        members = {at for at in group.positions if self.ops[at] is not None}
        self.sweep(merge, sorted(members - group.consumers, reverse=True))

    def producers(self, test: Callable[[Kernel], bool]) -> list[int]:
        """The positions of such kernels, from last to first."""
        kernels = ((at, op) for at, op in enumerate(self.ops) if isinstance(op, Kernel))
        free = ((at, op) for at, op in kernels if not any(t.is_on_host for t in op.outputs))
        return [at for at, kernel in free if not kernel.updates and test(kernel)][::-1]

    def result_bytes(self, position: int) -> int:
        return sum(store.tensor.bytes for store in self._kernel(position).stores)

    def _kernel(self, position: int) -> Kernel:
        kernel = self.ops[position]
        assert isinstance(kernel, Kernel)
        return kernel

    def sweep(self, merge: Callable[[int, Kernel, list[int]], None], positions: list[int]) -> None:
        for position in positions:
            producer = self._kernel(position)
            users = set().union(*(self._users[tensor] for tensor in producer.results()))
            merge(position, producer, sorted(users))
        for position in self._changed:
            if isinstance(kernel := self.ops[position], Kernel):
                canonicalize(kernel)
        self._changed.clear()

    def merge_map(self, position: int, producer: Kernel, users: list[int]) -> None:
        tensor = producer.stores[0].tensor
        is_cheap = is_cheaper_than_a_load(producer)
        for user in users if is_cheap else users[:1]:
            consumer = self._consumer(position, producer, user)
            if consumer is None or consumer.scatters or contracts(consumer):
                continue
            keep = [] if is_cheap else self._needed_elsewhere(producer, user)
            if keep and reduces(consumer):
                continue
            read = sum(consumer.size(access.axes) for access in accesses_to(consumer, tensor))
            if read > tensor.size and not is_cheap:
                continue  # It would be computed over and over.
            if merged := self._merged(producer, consumer, keep):
                self._commit(position, user, merged)

    def merge_into_epilogue(self, position: int, producer: Kernel, users: list[int]) -> None:
        consumer = self._consumer(position, producer, users[0])
        if consumer is None or len(users) > 1:
            return
        tensor = producer.stores[0].tensor
        access, *other_accesses = accesses_to(consumer, tensor)
        if other_accesses or consumer.scatters or reduces(consumer):
            return
        free = free_axes(consumer.nodes())
        is_one_to_one = access.flat.enumerates(tensor.size, consumer.extents) and all(
            free[store] <= access.axes for store in consumer.stores
        )
        if is_one_to_one and (merged := self._merged(producer, consumer, [])):
            self._commit(position, users[0], merged)

    def merge_if_faster(self, position: int, producer: Kernel, users: list[int]) -> None:
        """Move it into its first user, or compute it again in each, or leave it."""
        plans = [{users[0]: self._needed_elsewhere(producer, users[0])}]
        if 1 < len(users) <= _MAX_RECOMPUTES:
            plans.append({user: [] for user in users})
        best: dict[int, Kernel] = {}
        least = 0.0
        ops = (self.ops[user] for user in users)
        if dequantizes(producer) and all(isinstance(op, Kernel) and contracts(op) for op in ops):
            # Weights are quantised to save HBM, so they are not expanded there even to save time.
            plans, least = plans[-1:], math.inf
        elif len(users) == 1 and self._sums_exponentials(producer):
            # This pays only once the exponentials follow it in, and the softmax takes one pass.
            least = math.inf
        key = self._case_of(position, producer, plans, least)
        for plan in plans if key not in self._declined else ():
            if merges := self._try(position, producer, plan):
                apart = [producer, *map(self._kernel, merges)]
                before, after = self._prices(apart, [*merges.values()])
                if (change := after - before) < least:
                    best, least = merges, change
        for user, merged in best.items():
            self._commit(position, user, merged)
        if not best:
            self._declined.add(key)
        self._changed.clear()  # These are canonical already.

    def _case_of(
        self, position: int, producer: Kernel, plans: list[_Plan], least: float
    ) -> Hashable:
        """Equal for merges that differ only in which tensors and registers they name."""
        users = dict.fromkeys(user for plan in plans for user in plan)
        consumers = [self._consumer(position, producer, user) for user in users]
        if not consumers[0]:  # Every plan has the first user.
            return None
        kernels = [producer, *filter(None, consumers)]
        numbers: dict[object, int] = {}
        wiring: list[object] = []
        for node in (node for kernel in kernels for node in kernel.nodes()):
            wiring += (numbers.setdefault(v, len(numbers)) for v in (node.tensor, *node.registers))
            wiring.append(node.bits if isinstance(node.bits, int) else None)
        kept = [
            (len(plan), *(numbers[t] for keep in plan.values() for t in keep)) for plan in plans
        ]
        return least, *map(bool, consumers), *kept, *map(structure_of, kernels), *wiring

    def _sums_exponentials(self, kernel: Kernel) -> bool:
        is_sum = any(node.op == "radd" for node in kernel.nodes())
        return is_sum and all(load.tensor in self._exponentials for load in kernel.loads())

    def _try(self, position: int, producer: Kernel, plan: _Plan) -> dict[int, Kernel] | None:
        """What each user becomes."""
        merges = {}
        for user, keep in plan.items():
            consumer = self._consumer(position, producer, user)
            if consumer is None or (keep and consumer.scatters):
                return None
            copies = len(plan) * sum(len(accesses_to(consumer, s.tensor)) for s in producer.stores)
            if copies > 1 and compares(consumer, producer) and not is_repeatable(producer):
                return None  # The copies could differ, and `x == max(x)` hold nowhere.
            if (merged := self._merged(producer, consumer, keep)) is None:
                return None
            canonicalize(merged)
            if count_products(merged) > _MAX_PRODUCTS:
                return None
            merges[user] = merged
        return merges

    def _needed_elsewhere(self, producer: Kernel, user: int) -> list[Tensor]:
        return [store.tensor for store in producer.stores if self._users[store.tensor] - {user}]

    def _consumer(self, position: int, producer: Kernel, user: int) -> Kernel | None:
        """The user, if the producer's work may move there."""
        consumer = self.ops[user]
        if not isinstance(consumer, Kernel) or consumer.serial:
            return None
        if any(store.tensor in consumer.updates.values() for store in producer.stores):
            return None
        if self._arrivals and self._arrivals.would_delay(producer, consumer):
            return None
        overwrites = (at for value in producer.operands() for at in self._overwrites.get(value, ()))
        return None if any(position < at <= user for at in overwrites) else consumer

    def _merged(self, producer: Kernel, consumer: Kernel, keep: list[Tensor]) -> Kernel | None:
        merged = inline(producer, consumer, keep)
        if merged is None:
            return None
        nodes = merged.nodes()
        transfers = {(node.tensor, node.access) for node in nodes if node.tensor.size}
        registers = {register for node in nodes for register in node.registers}
        is_small = len(transfers) <= _MAX_TRANSFERS and len(registers) <= _MAX_REGISTERS
        return merged if is_small and len(nodes) <= self._max_nodes else None

    def _commit(self, position: int, user: int, merged: Kernel) -> None:
        producer = self._kernel(position)
        self.ops[user] = merged
        self._changed.add(user)
        for tensor in producer.results():
            self._users[tensor].discard(user)
        kept = merged.results()
        is_gone = all(t in kept or not self._users[t] for t in producer.results())
        for value in merged.operands():
            self._users[value].add(user)
        if is_gone:
            self.ops[position] = None
            for value in producer.operands():
                self._users[value].discard(position)
