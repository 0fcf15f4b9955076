"""A section for each op of the program that works on tensors."""

from __future__ import annotations

from npu_compiler.backend.build_loops.builder import CodeBuilder, section_of
from npu_compiler.backend.build_loops.collectives import lower_collective
from npu_compiler.backend.build_loops.control import BlockLowering
from npu_compiler.backend.build_loops.grid import lower_grid
from npu_compiler.backend.build_loops.kernel import lower_kernel
from npu_compiler.backend.build_loops.ragged_dot import lower_ragged_dot
from npu_compiler.backend.build_loops.scatter_rows import lower_scatter_rows
from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.explain import type_text
from npu_compiler.backend.dialect.graph import (
    Copy,
    Preload,
    Read,
    Receive,
    Reside,
    Send,
    Transfer,
    VisaCall,
    sliced_kernels,
)
from npu_compiler.backend.dialect.grid import Grid
from npu_compiler.backend.dialect.kernel import Access, Kernel
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.ragged_dot import RaggedDot
from npu_compiler.backend.dialect.scatter_rows import ScatterRows
from npu_compiler.backend.dialect.scheduled import Allocate, MemRef
from npu_compiler.backend.dialect.values import Integer, SramBuffer, Tensor
from npu_compiler.backend.settle_preloads import transferring_core
from npu_visa.dtypes import U8, DType

_COPIES = {"load": "fetch", "store": "spill", "vmov": "carry"}
_GOES_ON = "It goes on beside the kernels that follow. Its cycles are those that one waits."


class ProgramLowering(BlockLowering):
    def __init__(self, code: CodeBuilder) -> None:
        super().__init__(code)
        self._collective_numbers: dict[Tensor, int] = {}  # By result.
        self._sliced: dict[Op, Collective] = {}

    def block(self, block: Block) -> Block:
        self._sliced |= sliced_kernels(block)
        return super().block(block)

    def _lower(self, op: Op) -> None:
        code = self._code
        match op:
            case Kernel() if collective := self._sliced.get(op):
                with code.counting(0, collective.slices) as part:
                    lower_kernel(code, op, part, collective.slices)
                    code.source = collective.source
                    self._collective(collective, part)
            case Kernel():
                lower_kernel(code, op)
            case Collective(slices=1):
                self._collective(op)
            case Grid():
                lower_grid(code, op)
            case Reside():
                self._reside(op.tensor)
            case Copy():
                self._copy(op)
            case Preload():
                self._preload(op)
            case Transfer():
                self._transfer(op)
            case ScatterRows():
                lower_scatter_rows(code, op)
            case RaggedDot():
                lower_ragged_dot(code, op)
            case Read():
                self._read(op)
            case Send():
                with code.section(section_of(op, "send", cores=1)):
                    code.issue("send", op.channel, _bytes_of(op.tensor))
            case Receive():
                with code.section(section_of(op, "recv", cores=1)):
                    code.issue("recv", _bytes_of(op.tensor), op.channel)
            case VisaCall():
                code.append(op)

    def _collective(self, op: Collective, after_slice: Integer | None = None) -> None:
        numbers = self._collective_numbers
        number = numbers.setdefault(op.result.tensor, len(numbers))
        lower_collective(self._code, op, number, after_slice)

    def _reside(self, tensor: Tensor) -> None:
        assert tensor.in_sram is not None
        partition, address = tensor.in_sram
        buffer = self._code.residents[tensor] = SramBuffer(partition.bytes_of(tensor))
        self._code.append(Allocate(buffer, None, address=address))

    def _copy(self, op: Copy) -> None:
        code, resident = self._code, op.residents()[0]
        assert resident.in_sram is not None
        cores, period, block = partition = resident.in_sram.partition
        instruction = "load" if op.operands() else "store" if op.results() else "vmov"
        is_exclusive, dtype = partition.is_exclusive, resident.dtype
        cores = 1 if op.results() and not is_exclusive else cores
        section = section_of(
            op, f"{_COPIES[instruction]} {type_text(dtype, resident.shape)}", cores
        )
        if is_exclusive and not dtype.is_packed:
            section.partitions = dict.fromkeys(section.reads + section.writes, partition)
        with code.section(section):
            start = code.compute("mul", code.core, block) if is_exclusive else 0
            left = code.compute("sub", period, start) if period % block else block
            extents = resident.size // period, code.compute("min", left, block)
            address = code.linear(0, [(start, dtype.bytes)]) if instruction != "vmov" else (None, 0)
            ends = [
                MemRef(dtype, code.residents[end], None, 0, extents, (block, 1))
                if end.in_sram
                else MemRef(dtype, end, *address, extents, (period, 1))
                for end in (op.destination, op.origin)
            ]
            code.issue(instruction, *ends)

    def _preload(self, op: Preload) -> None:
        code, (dtype, shape) = self._code, (op.destination.dtype, op.destination.shape)
        name = f"preload {type_text(dtype, shape)}"
        with code.section(section_of(op, name, 1, _GOES_ON)):
            dense = MemRef(dtype, op.destination, None, 0, shape, row_major_strides(shape))
            code.issue("preload", dense, self._region(dtype, op.origin, op.access, shape))

    def _transfer(self, op: Transfer) -> None:
        code, dtype, core = self._code, op.destination.dtype, transferring_core(self._code.target)
        way = "to" if op.destination.is_on_host else "from"
        name = f"transfer {type_text(dtype, op.extents)} {way} host"
        with (
            code.section(section_of(op, name, core + 1, _GOES_ON)),
            code.when(code.core, "eq", core),
        ):
            # One that is not wanted is issued empty, since a settle counts those after its own.
            outer = code.compute("select", code.value(op.condition), op.extents[0], 0)
            ends = (op.destination, op.written), (op.origin, op.read)
            extents = outer, *op.extents[1:]
            code.issue("preload", *[self._region(dtype, *end, extents) for end in ends])

    def _region(
        self, dtype: DType, tensor: Tensor, access: Access, extents: tuple[Integer, ...]
    ) -> MemRef:
        code, steps, width = self._code, dict(access.flat.terms), dtype.bytes
        address = code.linear(access.flat.offset * width, code.shifts(access, width))
        strides = tuple([steps.get(axis, 0) for axis in range(len(extents))])
        return MemRef(dtype, tensor, *address, extents, strides)

    def _read(self, op: Read) -> None:
        code = self._code
        note = "Every core brings one element into a register."
        section = section_of(op, "read", code.target.cores, note)
        with code.section(section):
            origin = self._region(op.dtype, op.tensor, op.access, ())
            element = MemRef(op.dtype, code.allocate(op.dtype.bytes))
            code.issue("load", element, origin)
            section.body.yields.append(code.read(element))
        section.outputs.append(code.define(op.result))


def _bytes_of(tensor: Tensor) -> MemRef:
    return MemRef(U8, tensor, extents=(tensor.bytes,), strides=(1,))
