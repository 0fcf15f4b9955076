"""Refuse, before any pass runs, a program that would exhaust the compiler's time or stack.

A few lines can describe a vast program: thirty functions that each call the next twice inline to a
billion ops. So functions and types are measured once each, and never expanded.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from npu_compiler.errors import CompileError, unsupported
from npu_compiler.frontend.attributes import attribute
from npu_compiler.frontend.blocks import element_types
from npu_compiler.frontend.device_counts import PARTITIONS, REPLICAS, count_of
from npu_compiler.frontend.inline_calls import CALLEE
from npu_compiler.mlir import ir, main_of
from npu_visa.rules import MAX_BUFFER_RANK

MAX_OPS = 5_000_000
MAX_NESTED_REGIONS = 64
MAX_NESTED_CALLS = 128
MAX_NESTED_TUPLES = 64
# The widest type then stays within a buffer's limit.
MAX_ELEMENTS = 2**52


class _Size(NamedTuple):
    """Of a function or a region, with all its calls inlined."""

    ops: int = 0
    regions: int = 0  # How deeply they nest.
    calls: int = 0  # Likewise.


def check_limits(module: ir.Module) -> set[ir.Type]:
    """Return the types of the program's values, which saves others a walk."""
    for name in REPLICAS, PARTITIONS:
        count_of(module, name)
    measurer = _Measurer(module)
    measurer.function(main_of(module).operation)
    return measurer.types


class _Measurer:
    def __init__(self, module: ir.Module) -> None:
        self._symbols = ir.SymbolTable(module.operation)
        self._sizes: dict[ir.Operation, _Size] = {}
        self._callers: list[ir.Operation] = []
        self.types: set[ir.Type] = set()

    def function(self, function: ir.Operation, depth: int = 0) -> _Size:
        """`depth` counts the regions around the call."""
        if function not in self._sizes:
            self._callers.append(function)
            self._sizes[function] = self._regions(function, depth)
            self._callers.pop()
        return self._sizes[function]

    def _regions(self, owner: ir.Operation, depth: int) -> _Size:
        _check(_Size(regions=depth, calls=len(self._callers) - 1))
        ops = regions = calls = 0
        for region in owner.regions:
            if len(region.blocks) > 1:
                raise unsupported(owner, "a region must be one block")
            for block in region:
                self._check_types(block.arguments)
                for view in block:
                    size = self._op(view.operation, depth)
                    ops += size.ops
                    regions, calls = max(regions, size.regions), max(calls, size.calls)
        return _check(_Size(ops, regions, calls))

    def _op(self, op: ir.Operation, depth: int) -> _Size:
        self._check_types(op.results)
        if len(op.regions):
            inner = self._regions(op, depth + 1)
            return _Size(inner.ops + 1, inner.regions + 1, inner.calls)
        if not (names := called_by(op)):
            return _Size(1)
        ops, regions, calls = zip(*(self._call(op, name, depth) for name in names))
        return _Size(sum(ops) + 1, max(regions), max(calls) + 1)

    def _call(self, op: ir.Operation, name: str, depth: int) -> _Size:
        callee = self._symbols[name].operation if name in self._symbols else None
        if callee is None or callee.name != "func.func" or not len(callee.regions[0].blocks):
            raise unsupported(op, f"@{name} has no body")
        if callee in self._callers:
            raise unsupported(op, f"@{name} calls itself")
        return self.function(callee, depth)

    def _check_types(self, values: ir.OpResultList | ir.BlockArgumentList) -> None:
        for mlir_type in values.types:
            if mlir_type not in self.types:
                self.types.add(mlir_type)
                _check_type(mlir_type)


def called_by(op: ir.Operation) -> list[str]:
    if (name := op.name) in CALLEE:
        return [op.attributes[CALLEE[name]].value]
    if name == "stablehlo.custom_call":
        return [symbol.value for symbol in attribute(op, "called_computations", ())]
    return []


def _check(size: _Size) -> _Size:
    if size.ops > MAX_OPS:
        raise CompileError(f"with its calls inlined, the program has more than {MAX_OPS:,} ops")
    if size.regions > MAX_NESTED_REGIONS:
        raise CompileError(f"loops and branches nest more than {MAX_NESTED_REGIONS} deep")
    if size.calls > MAX_NESTED_CALLS:
        raise CompileError(f"calls nest more than {MAX_NESTED_CALLS} deep")
    return size


def _check_type(mlir_type: ir.Type) -> None:
    """Go down a level of tuples at a time."""
    level = {mlir_type}
    for _ in range(MAX_NESTED_TUPLES + 1):
        for each in level:
            if isinstance(each, ir.RankedTensorType):
                _check_tensor(each)
        tuples = [each for each in level if isinstance(each, ir.TupleType)]
        level = {element for each in tuples for element in element_types(each)}
        if not level:
            return
    raise CompileError(f"tuples nest more than {MAX_NESTED_TUPLES} deep")


def _check_tensor(tensor: ir.RankedTensorType) -> None:
    if tensor.rank > MAX_BUFFER_RANK:
        raise CompileError(f"a tensor has {tensor.rank} axes, and the most is {MAX_BUFFER_RANK}")
    if math.prod(extent for extent in tensor.shape if extent > 0) > MAX_ELEMENTS:
        raise CompileError(f"{tensor} has more than {MAX_ELEMENTS:,} elements")
