"""Cases that are StableHLO, compiled for the driver's target."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from libnpu._buffers import inputs_of
from libnpu._conform import values
from libnpu._conform.trial import Trial, Unfit
from npu_visa import binary
from npu_visa.dtypes import U32
from npu_visa.program import SRAM, Instruction, Kernel, Program, Region, Splat, Tile
from npu_visa.target import Target

_FOLDER = Path(__file__).with_name("programs")
# A program for every chip has this where their number belongs.
_CHIPS = "CHIPS"


def sources(target: Target) -> dict[str, str]:
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.mlir"))}
    return {name: text for name, text in texts.items() if target.chips > 1 or _CHIPS not in text}


def trial(text: str, name: str, target: Target, rng: np.random.Generator) -> Trial:
    import npu_compiler  # Deferred: it takes longer to load than most cases take to run.

    chips = target.chips if _CHIPS in text else 1
    target = dataclasses.replace(target, chips=chips)
    try:
        compiled = npu_compiler.compile(text.replace(_CHIPS, str(chips)), target)
    except npu_compiler.CompileError as error:
        raise Unfit(f"it does not compile for this target: {error}") from None
    program = dataclasses.replace(binary.decode(compiled), name=name)
    program.kernels.insert(0, _wipe(program))
    inputs = []
    for buffer in inputs_of(program):
        shape = (chips, *buffer.shape) if chips > 1 else buffer.shape
        bits = values.ordinary(rng, buffer.dtype, math.prod(shape))
        inputs.append(bits.view(buffer.dtype.numpy).reshape(shape))
    return Trial(program, inputs)


def _wipe(program: Program) -> Kernel:
    """What an earlier run left in SRAM might stand in for a write that is lost."""
    size = max((tile.bytes for kernel in program.kernels for tile in kernel.tiles), default=0)
    everything = Region(U32, SRAM, None, 0, (size // U32.bytes,), (1,))
    fill = Instruction("vmov", (everything, Splat(U32, 0x5A5A5A5A)))
    return Kernel("wipe", [Tile(SRAM, size)], [fill])
