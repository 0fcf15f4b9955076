"""When each tensor holds something that will be read.

Ops are numbered from the end. Op p writes at point 2p and reads at point 2p + 1, and a tensor's
life is a set of points.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from npu_compiler.backend.allocation.intervals import Intervals
from npu_compiler.backend.dialect.graph import Call, Case, Move, Transfer, While
from npu_compiler.backend.dialect.kernel import LOAD, Kernel, Node, free_axes
from npu_compiler.backend.dialect.op import Block
from npu_compiler.backend.dialect.values import Tensor, Value


class Liveness:
    def __init__(self, main: Block, results: Iterable[Tensor]) -> None:
        self.lives: dict[Tensor, Intervals] = defaultdict(Intervals)
        # Inputs and outputs of one kernel that cannot share memory, though their lives only touch.
        self.clashes: dict[Tensor, set[Tensor]] = defaultdict(set)
        # Each move, with the number of loops around it.
        self.moves: list[tuple[Move, int]] = []
        # The tensors that any other op names.
        self.named: set[Value] = set()
        # Tensors whose memory a transfer may read all through a loop, and that loop's points.
        self.lingering: list[tuple[Tensor, int, int]] = []
        self._now = 0
        # The last point of each life that is still being traced back.
        self._open: dict[Tensor, int] = {}
        # The lives that the innermost branch has opened.
        self._opened: list[Tensor] = []
        self._read(results)
        self._trace(main, 0)
        self._close(list(self._open))

    def _read(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Tensor) and value not in self._open:
                self._open[value] = self._now
                self._opened.append(value)

    def _close(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Tensor):
                last = self._open.pop(value, self._now)
                self.lives[value].add(last, self._now + 1)

    def _trace(self, block: Block, depth: int) -> None:
        for op in reversed(block.ops):
            self._now += 1
            if isinstance(op, While):
                self._read([*op.carried, *op.operands()])
                last = self._now
                self._trace(op.body, depth + 1)
                self._read(op.carried)
                self._trace(op.condition, depth + 1)
                transfers = (each for each in op.body.ops if isinstance(each, Transfer))
                self.lingering += [(t.origin, last, self._now + 1) for t in transfers if t.lingers]
            elif isinstance(op, Case):
                self._trace_branches(op, depth)
            else:
                self._close(results := op.results())
                self._now += 1
                self._read(operands := op.operands())
                if isinstance(op, Move):
                    self.moves.append((op, depth))
                    continue
                self.named.update(results, operands)
                if isinstance(op, Kernel):
                    for store, load in clashes_in(op):
                        self._note_clash(store.tensor, load.tensor)
                elif isinstance(op, Call):
                    for output, other in itertools.product(op.outputs, op.inputs):
                        if other is not output:
                            self._note_clash(output, other)

    def _trace_branches(self, op: Case, depth: int) -> None:
        """What outlives the case stays open all through it, and so costs a branch no time."""
        wanted = [output for output in op.outputs if output in self._open]
        outer, captured = self._opened, []
        for branch in op.branches:
            self._opened = []
            self._read(wanted)
            self._trace(branch, depth)
            still_open = [tensor for tensor in dict.fromkeys(self._opened) if tensor in self._open]
            self._close(still_open)
            captured += still_open
            self._now += 1
        self._opened = outer
        self._read(captured)

    def _note_clash(self, first: Tensor, second: Tensor) -> None:
        self.clashes[first].add(second)
        self.clashes[second].add(first)


def clashes_in(kernel: Kernel) -> Iterator[tuple[Node, Node]]:
    """Stores and loads that cannot share memory: a tile may overwrite only what it has loaded."""
    nodes = kernel.nodes()
    walked = kernel.outer_axes(free_axes(nodes))
    for store in kernel.stores:
        for load in nodes:
            is_in_hbm = load.op == LOAD and load.reaches_hbm and store.reaches_hbm
            if not is_in_hbm or load.tensor is store.tensor:
                continue
            is_same = load.access == store.access and load.dtype.bits == store.dtype.bits
            if not is_same or load.args or kernel.scatters or store.access.axes != walked:
                yield store, load
