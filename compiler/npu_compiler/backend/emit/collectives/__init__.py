"""Emit a collective as puts and signals, which the link queues carry out while the cores go on.

Every chip has the same plan of HBM, so a put names its destination as it would its own memory. It
is held until the receiver has signalled that it is done with what was there before. Each collective
has counters of its own, so chips that reach different ones deadlock rather than mix their data.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Placement
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.emit.collectives.direct import DirectEmitter
from npu_compiler.backend.emit.collectives.operands import Operands
from npu_compiler.backend.emit.collectives.rings import RingEmitter
from npu_compiler.backend.emit.limits import check_sram
from npu_compiler.backend.links.routes import Rings
from npu_visa.program import Scalar


def emit_collective(
    assembly: Assembly,
    op: Collective,
    number: int,
    placements: Mapping[Tensor, Placement],
    after_slice: Scalar | None = None,
) -> None:
    """The parts of one collective must be given the same number, and no other may have it.

    Within a loop over the slices of a kernel, it takes only the step that follows `after_slice`.
    """
    emitter = RingEmitter if isinstance(op.route, Rings) else DirectEmitter

    @contextmanager
    def kernel(name: str, note: str) -> Iterator[Operands]:
        assembly.begin_kernel(name, note)
        cores = op.cores_used(assembly.target.cores)
        with assembly.unless("bge", assembly.compute("coreid"), cores):
            yield Operands(assembly, op, number, placements)
        check_sram(assembly, op)

    if op.starts:
        way = f"round {op.route.number} rings" if isinstance(op.route, Rings) else "directly"
        with kernel(op.name, f"Sends blocks of {op.block_bytes:,} bytes {way}.") as operands:
            emitter(assembly, op, operands).start()
    if rounds := range(max(op.steps.start, 1), min(op.steps.stop, op.rounds + 1)):
        with kernel(
            f"{op.name}_fold", f"Folds each block that arrives with {op.fold}."
        ) as operands:
            RingEmitter(assembly, op, operands).reduce(rounds, after_slice)
    if op.finishes:
        with kernel(f"{op.name}_done", "Waits for what the links have yet to bring.") as operands:
            emitter(assembly, op, operands).finish()
