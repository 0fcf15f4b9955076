"""Refuse an op that asks more of a core than it has, while the op can still be named.

Tiled kernels fit by construction. These checks are for what grows with the user's choices: the
blocks of a grid, the operands of a scatter and the chips of a collective.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.explain import describe
from npu_compiler.backend.dialect.graph import Op
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.errors import CompileError
from npu_visa import finalizer, registers
from npu_visa.errors import ProgramError
from npu_visa.isa import REGISTER_COUNT


def check_sram(assembly: Assembly, op: Op) -> None:
    """For the kernel that has just been written."""
    target, needed = assembly.target, finalizer.lay_out(assembly.kernels[-1].tiles).bytes
    if needed > target.sram.bytes:
        raise CompileError(
            f"cannot compile {describe(op)}: it needs {needed} bytes of SRAM, and a core of "
            f"{target.name} has {target.sram.bytes}"
        )


def check_registers(assembly: Assembly, op: Op) -> None:
    """For the kernel that has just been written."""
    try:
        registers.allocate(assembly.kernels[-1:])
    except ProgramError:
        raise CompileError(
            f"cannot compile {describe(op)}: it needs more than the {REGISTER_COUNT} registers of "
            "a core; give it fewer operands"
        ) from None
