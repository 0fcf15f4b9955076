"""Which barriers order something. A core's own accesses are in order without one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Case, Keep, Op, Placement, Transfer, While
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.values import Tensor


class Touch(NamedTuple):
    """Bytes of a buffer that an op reads or writes."""

    buffer: str
    start: int
    end: int
    writes: bool
    # Whether any core but the first takes part.
    is_shared: bool


def touches_of(op: Op, placements: Mapping[Tensor, Placement], cores: int) -> Iterator[Touch]:
    """A loop or a case touches nothing itself. The ops in it do."""
    if isinstance(op, While | Case | Keep):
        return
    if isinstance(op, Kernel | Collective):
        cores = op.cores_used(cores)
    is_shared = cores > 1 and not isinstance(op, Transfer)
    written = op.written if isinstance(op, Collective) else op.results()
    for values, writes in ((op.operands(), False), (written, True)):
        for tensor in values:
            if isinstance(tensor, Tensor):
                buffer, offset = placements[tensor]
                yield Touch(buffer, offset, offset + tensor.bytes, writes, is_shared)


class Hazards:
    """What has been touched since the last barrier."""

    def __init__(self) -> None:
        self._touches: dict[tuple[str, bool, bool], set[Touch]] = defaultdict(set)

    def touches(self) -> list[Touch]:
        return [touch for touches in self._touches.values() for touch in touches]

    def add(self, touches: Iterable[Touch]) -> None:
        for touch in touches:
            self._touches[touch.buffer, touch.writes, touch.is_shared].add(touch)

    def clear(self) -> None:
        self._touches.clear()

    def race_with(self, touch: Touch) -> bool:
        return any(
            earlier.start < touch.end and touch.start < earlier.end
            for writes in ((True, False) if touch.writes else (True,))
            for is_shared in ((True, False) if touch.is_shared else (True,))
            for earlier in self._touches.get((touch.buffer, writes, is_shared), ())
        )
