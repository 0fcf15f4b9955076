"""Register allocation: liveness by dataflow, then greedy colouring.

The program is cut into short blocks, and a register holds its colour in every block that mentions
it or that it is live across. Liveness is found a register at a time, by walking back from its reads
to its writes, so the work is the total size of the live sets and never registers times blocks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from npu_visa import isa
from npu_visa.errors import ProgramError
from npu_visa.isa import Form
from npu_visa.memo import Memo
from npu_visa.program import Argument, Instruction, Kernel, Label, Region, Splat
from npu_visa.rules import PHYSICAL_REGISTERS

# The most registers that a block writes. It bounds how many colours a long straight run wastes.
_WRITES_PER_BLOCK = 16
_NAMES = list(PHYSICAL_REGISTERS)
_ENDS_FLOW = ("jump", "halt")


def _positions(instr: isa.Instr) -> tuple[bool, slice, bool]:
    """Whether the first operand is a written register, those that are read, and if it branches."""
    forms = [operand.form for operand in instr.operands]
    writes = Form.REGISTER in forms
    ends_in_name = Form.LABEL in forms or Form.TILE in forms
    return writes, slice(1 if writes else 0, -1 if ends_in_name else None), Form.LABEL in forms


_ROWS = {instr.name: _positions(instr) for instr in isa.TABLE}


def registers_in(argument: Argument) -> Sequence[str]:
    """The registers that an argument names, given that it is neither a label nor a tile."""
    scalars: tuple[Any, ...]
    if isinstance(argument, Region):
        scalars = (argument.register, *argument.extents, *argument.strides)
    elif isinstance(argument, Splat):
        scalars = (argument.bits,)
    else:
        scalars = argument if isinstance(argument, tuple) else (argument,)
    return [scalar for scalar in scalars if isinstance(scalar, str)]


def allocate(kernels: Sequence[Kernel], count: int = isa.REGISTER_COUNT) -> dict[str, str]:
    """A physical register for each that the kernels name. If all are physical, they stay."""
    flow = _Flow(kernels)
    registers = dict.fromkeys(flow.order)
    if registers.keys() <= PHYSICAL_REGISTERS.keys():
        return {register: register for register in registers}
    colours_in = [0] * len(flow.predecessors)  # A bit for each colour that a block has given out.
    assigned = {}
    for register in registers:
        blocks, taken = flow.blocks_holding(register), 0
        for block in blocks:
            taken |= colours_in[block]
        lowest_free = ~taken & (taken + 1)
        if lowest_free >> count:
            fullest = max(blocks, key=lambda block: colours_in[block].bit_count())
            raise ProgramError(
                f"kernel {flow.kernel_of[fullest]} needs more than the {count} registers of a "
                f"core: none is left for {register}"
            )
        for block in blocks:
            colours_in[block] |= lowest_free
        assigned[register] = _NAMES[lowest_free.bit_length() - 1]
    return assigned


class _Flow:
    """The control-flow graph, and the blocks that read and write each register."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.predecessors: list[list[int]] = []
        self.kernel_of: list[str] = []
        self.order: list[str] = []  # Registers as they are met, with repeats.
        self._writers: dict[str, list[int]] = defaultdict(list)
        self._early_readers: dict[str, list[int]] = defaultdict(list)  # Ahead of any write there.
        self._labels: dict[str, int] = {}
        self._branches: list[tuple[int, str]] = []
        self._falls_through = False
        self._registers_in = Memo(registers_in)
        for kernel in kernels:
            start = 0
            while start < len(kernel.body):
                start = self._add_block(kernel, start)
        for block, label in self._branches:
            if label not in self._labels:
                raise ProgramError(f"kernel {self.kernel_of[block]}: label {label} is not defined")
            self.predecessors[self._labels[label]].append(block)

    def blocks_holding(self, register: str) -> set[int]:
        """One that is read before any write reaches the entry, and so finds the 0 it starts at."""
        writers = self._writers.get(register, ())
        pending = list(self._early_readers.get(register, ()))
        blocks = {*writers, *pending}
        while pending:
            for predecessor in self.predecessors[pending.pop()]:
                if predecessor not in blocks:
                    blocks.add(predecessor)
                    pending.append(predecessor)
        return blocks

    def _add_block(self, kernel: Kernel, start: int) -> int:
        """Add the block that starts at this place in the body, and return where it ends."""
        block, body, registers_in = len(self.predecessors), kernel.body, self._registers_in
        self.predecessors.append([block - 1] if self._falls_through else [])
        self.kernel_of.append(kernel.name)
        self._falls_through = True
        seen: set[str] = set()
        writes_left, end = _WRITES_PER_BLOCK, start
        while end < len(body) and isinstance(label := body[end], Label):
            self._labels[label.name] = block
            end += 1
        while writes_left and end < len(body) and isinstance(item := body[end], Instruction):
            end += 1
            writes, reads, branches = _ROWS[item.name]
            arguments: tuple[Any, ...] = item.arguments
            for argument in arguments[reads]:
                # Most arguments are plain registers, and few of those come twice.
                for register in (argument,) if type(argument) is str else registers_in[argument]:
                    if register not in seen:
                        seen.add(register)
                        self.order.append(register)
                        self._early_readers[register].append(block)
            if writes:
                writes_left -= 1
                seen.add(arguments[0])
                self.order.append(arguments[0])
                self._writers[arguments[0]].append(block)
            elif branches or item.name in _ENDS_FLOW:
                self._falls_through = item.name not in _ENDS_FLOW
                if branches:
                    self._branches.append((block, arguments[-1]))
                break
        return end
