"""Replace complex tensors with their parts, tuples with their elements, and tokens with nothing.

    %z = complex %a, %b
    %t = reverse %z          →    %re = reverse %a
    %y = real %t                  %im = reverse %b      (%y is now %re)

Where a value meets the host, a complex tensor is instead one with a last axis of 2, and a token is
pred[0]. No arithmetic on complex numbers is left by now.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.blocks import block_of, leaf_types, update_type
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.core import CONTROL, MOVEMENT, qualified
from npu_compiler.job import Job
from npu_compiler.mlir import dtype_of, ir, main_of, stablehlo
from npu_visa.dtypes import PRED, Kind

_ON_EACH_PART = MOVEMENT | qualified("select")
# These take any number of values, so they can simply take more.
_VARIADIC = CONTROL | qualified("scatter")


def flatten_types(module: ir.Module, job: Job) -> None:
    if job.has_compound_types:
        main = main_of(module)
        _Flattener().flatten_function(block_of(main))
        update_type(main)


def _is_complex(mlir_type: ir.Type) -> bool:
    return isinstance(mlir_type, ir.ShapedType) and dtype_of(mlir_type).kind is Kind.COMPLEX


def _part_types(mlir_type: ir.Type) -> list[ir.Type]:
    parts = []
    for leaf in leaf_types(mlir_type):
        if _is_complex(leaf):
            parts += [b.tensor_type(leaf.shape, b.part_type(dtype_of(leaf)))] * 2
        elif isinstance(leaf, ir.ShapedType):
            parts.append(leaf)
    return parts


def _host_type(leaf: ir.Type) -> ir.Type:
    if _is_complex(leaf):
        return b.tensor_type([*leaf.shape, 2], b.part_type(dtype_of(leaf)))
    return leaf if isinstance(leaf, ir.ShapedType) else b.tensor_type([0], PRED)


def _from_host(leaf: ir.Type, value: ir.Value) -> list[Tensor]:
    x = Tensor.of(value)
    if _is_complex(leaf):
        return [x[..., 0], x[..., 1]]
    return [x] if isinstance(leaf, ir.ShapedType) else []


class _Flattener:
    def __init__(self) -> None:
        self._parts: dict[ir.Value, list[Tensor]] = {}
        self._part_types = functools.cache(_part_types)

    def flatten_function(self, block: ir.Block) -> None:
        old = list(block.arguments)
        ops = [view.operation for view in block]
        with ir.InsertionPoint.at_block_begin(block):
            for argument in old:
                parts = []
                for leaf in leaf_types(argument.type):
                    parts += _from_host(
                        leaf, block.add_argument(_host_type(leaf), argument.location)
                    )
                self._define([argument], parts)
        self._flatten_ops(block, ops, len(old))

    def _flatten_region(self, block: ir.Block) -> None:
        old = list(block.arguments)
        added = [block.add_argument(t, ir.Location.unknown()) for t in self._types_of_parts(old)]
        self._define(old, map(Tensor.of, added))
        self._flatten_ops(block, [view.operation for view in block], len(old))

    def _flatten_ops(self, block: ir.Block, ops: list[ir.Operation], old_arguments: int) -> None:
        replaced = []
        for op in ops:
            for region in op.regions:
                self._flatten_region(region.blocks[0])
            if any(self._is_compound(value) for value in (*op.operands, *op.results)):
                with ir.InsertionPoint(op), op.location:
                    parts = self._flatten_op(op)
                    # XLA's importer does not check a custom call's results against its target.
                    if len(parts) < len(self._types_of_parts(op.results)):
                        raise unsupported(op, "its operands do not give results of these types")
                    self._define(op.results, parts)
                replaced.append(op)
        for op in reversed(replaced):
            op.erase()
        for _ in range(old_arguments):
            block.erase_argument(0)

    def _is_compound(self, value: ir.Value) -> bool:
        mlir_type = value.type
        return self._part_types(mlir_type) != [mlir_type]

    def _types_of_parts(self, values: Iterable[ir.Value]) -> list[ir.Type]:
        return [part for value in values for part in self._part_types(value.type)]

    def _parts_of(self, values: Iterable[ir.Value]) -> list[Tensor]:
        return [
            part
            for value in values
            for part in (self._parts[value] if self._is_compound(value) else [Tensor.of(value)])
        ]

    def _define(self, values: Iterable[ir.Value], parts: Iterable[Tensor]) -> None:
        """Share out the parts among the values, in order."""
        remaining = iter(parts)
        for value in values:
            own = [next(remaining) for _ in self._part_types(value.type)]
            if self._is_compound(value):
                self._parts[value] = own
            else:
                value.replace_all_uses_with(own[0].value)

    def _for_host(self, values: Sequence[ir.Value]) -> Iterator[Tensor]:
        parts = iter(self._parts_of(values))
        for leaf in (leaf for value in values for leaf in leaf_types(value.type)):
            if _is_complex(leaf):
                yield b.stack_last([next(parts), next(parts)])
            else:
                yield next(parts) if isinstance(leaf, ir.ShapedType) else b.full([0], 0, PRED)

    def _flatten_op(self, op: ir.Operation) -> Sequence[Tensor]:
        """Emit the op's replacement, and give the parts of its results."""
        operands = list(op.operands)
        parts = self._parts_of(operands)
        match op.name.removeprefix("stablehlo."):
            case "complex" | "tuple" | "create_token" | "after_all":
                return parts
            case "real":
                return parts[:1]
            case "imag":
                return parts[1:]
            case "get_tuple_element":
                skipped = map(operands[0].type.get_type, range(op.attributes["index"].value))
                return parts[sum(len(self._part_types(element)) for element in skipped) :]
            case "func.return":
                b.create(op.name, list(self._for_host(operands)), [])
                return []
            case "send" | "recv":
                return self._transfer(op)
        types, attributes = self._types_of_parts(op.results), b.attributes_of(op)
        if op.name in _ON_EACH_PART:
            choices = [self._parts_of([operand]) for operand in operands]
            copies = (
                b.create(op.name, [choice[part] for choice in choices], types[:1], **attributes)
                for part in (0, -1)
            )
            return [Tensor.of(copy.result) for copy in copies]
        if op.name not in _VARIADIC:
            raise unsupported(op, "it is not defined on these types")
        copy = b.create(op.name, parts, types, len(op.regions), **attributes)
        for old, new in zip(op.regions, copy.regions, strict=True):
            old.blocks[0].append_to(new)
        return [Tensor.of(result) for result in copy.results]

    def _transfer(self, op: ir.Operation) -> list[Tensor]:
        token_type = stablehlo.TokenType.get()
        sent = list(self._for_host(list(op.operands)[:-1]))
        leaves = [leaf for result in list(op.results)[:-1] for leaf in leaf_types(result.type)]
        token = Tensor.of(b.create("create_token", [], [token_type]).result)
        types = [*map(_host_type, leaves), token_type]
        copy = b.create(op.name, [*sent, token], types, **b.attributes_of(op))
        received = zip(leaves, copy.results, strict=False)
        return [part for leaf, value in received for part in _from_host(leaf, value)]
