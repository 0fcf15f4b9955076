"""The products that should run while a sum travels to the chip, and so not be fused with it.

    %sum = permute %partial
    %y = vadd %sum, matmul(%x, %w)

As one kernel, the product would wait for the links. Apart, only the addition does.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import While
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Block
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.fuse.traits import contracts
from npu_compiler.backend.links.routes import Direct
from npu_compiler.backend.tile.search import schedule_of
from npu_compiler.backend.trips import count_trips
from npu_visa.target import Target


class Arrivals:
    """What permutes bring to a block: its own, and those of the trip before if it is a body."""

    def __init__(self, block: Block, loop: While | None, target: Target) -> None:
        self._target = target
        self._cycles: dict[object, float] = {
            op.result.tensor: op.route.cycles(op.block_bytes, target)
            for op in block.ops
            if isinstance(op, Collective) and isinstance(op.route, Direct)
            if op.input.bytes == op.block_bytes == op.result.tensor.bytes
        }
        # Only a loop whose trips can be counted is pipelined.
        if self._cycles and loop and (count_trips(loop) or 0) > 1:
            passed = zip(loop.carried, block.yields)
            self._cycles |= {new: self._cycles[old] for new, old in passed if old in self._cycles}
        # For each value, the arrivals that it depends on.
        self._upstream: dict[object, set[object]] = {value: {value} for value in self._cycles}
        for op in block.ops if self._cycles else ():
            for result in op.results():
                self._upstream.setdefault(result, set()).update(self._awaited(op.operands()))

    def would_delay(self, producer: Kernel, consumer: Kernel) -> bool:
        """Whether merging them would expose more of a transfer than it saves in HBM's time."""
        if not self._cycles or not contracts(producer):
            return False
        size, awaited = sum(t.bytes for t in producer.outputs), self._awaited(producer.operands())
        sums = (v for v in consumer.operands() if isinstance(v, Tensor) and v.bytes >= size)
        transfers = [self._cycles[v] for v in sums if v in self._cycles and v not in awaited]
        if not transfers or not (schedule := schedule_of(producer, self._target)):
            return False
        # The addition then has its own kernel, with two loads and a store.
        adding = 3 * size / self._target.hbm_rate + 4 * self._target.hbm.latency_cycles
        return min(max(transfers), schedule.predicted.cycles) > adding

    def _awaited(self, values: list[Value]) -> set[object]:
        return set().union(*(self._upstream.get(value, ()) for value in values))
