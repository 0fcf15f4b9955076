"""A collective as puts and signals, which the link queues carry out while the cores go on.

Every chip has the same plan of HBM, so a put names its destination as it would its own memory. It
is held until the receiver has signalled that it is done with what was there before. Each collective
has counters of its own, so chips that reach different ones deadlock rather than mix their data.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.collectives.addressing import Addressing
from npu_compiler.backend.build_loops.collectives.direct import DirectLowering
from npu_compiler.backend.build_loops.collectives.rings import RingLowering
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.scheduled import Section
from npu_compiler.backend.dialect.values import Integer
from npu_compiler.backend.links.routes import Direct, Rings


def lower_collective(
    code: CodeBuilder, op: Collective, number: int, after_slice: Integer | None = None
) -> None:
    """The parts of one collective must be given the same number, and no other may have it.

    Within a loop over the slices of a kernel, it takes only the step that follows `after_slice`.
    """
    lowering = RingLowering if isinstance(op.route, Rings) else DirectLowering
    cores = op.cores_used(code.target.cores)

    @contextmanager
    def section(name: str, note: str, resumes: bool = True) -> Iterator[Addressing]:
        tensors = [op.input, op.table], [*op.outputs]
        with code.section(Section(name, cores, *tensors, op.source, note, resumes)):
            yield Addressing(code, op, number)

    if op.starts:
        note = f"Sends blocks of {op.block_bytes:,} bytes {_way_of(op.route)}."
        with section(op.name, note, resumes=False) as addressing:
            lowering(code, op, addressing).start()
    if rounds := range(max(op.steps.start, 1), min(op.steps.stop, op.rounds + 1)):
        note = f"Folds each block that arrives with {op.fold}."
        with section(f"{op.name}_fold", note) as addressing:
            RingLowering(code, op, addressing).reduce(rounds, after_slice)
    if op.finishes:
        with section(
            f"{op.name}_done", "Waits for what the links have yet to bring."
        ) as addressing:
            lowering(code, op, addressing).finish()


def _way_of(route: Direct | Rings) -> str:
    if isinstance(route, Direct):
        return "directly"
    rings = "round one ring" if route.number == 1 else f"round {route.number} rings"
    grid = "x".join(map(str, route.sides))
    return f"{rings}, along each axis of {grid}" if grid else rings
