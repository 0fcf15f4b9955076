"""The table of lowering rules, and the walk that applies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from npu_compiler.backend.dialect.graph import Function
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.host import fetch, needs_on_device, offload
from npu_compiler.backend.structure.views import View
from npu_compiler.errors import unsupported
from npu_compiler.mlir import dtype_of, ir
from npu_compiler.sources import source_of
from npu_visa.dtypes import DType
from npu_visa.program import Space
from npu_visa.target import Target

# A rule takes the lowering, the op and a view of each operand. It gives a view of each result.
Rule = Callable[..., View | list[View]]
RuleT = TypeVar("RuleT", bound=Rule)
RULES: dict[str, Rule] = {}
# Ops that matter even when all their results are empty.
_EFFECTFUL: set[str] = set()


def lowers(*names: str, effectful: bool = False) -> Callable[[RuleT], RuleT]:
    def register(rule: RuleT) -> RuleT:
        for name in names:
            qualified = name if "." in name else f"stablehlo.{name}"
            RULES[qualified] = rule
            if effectful:
                _EFFECTFUL.add(qualified)
        return rule

    return register


def integers(op: ir.Operation, name: str, default: Sequence[int] = ()) -> list[int]:
    return list(op.attributes[name]) if name in op.attributes else list(default)


class Lowering(Builder):
    def __init__(self, graph: Function, target: Target) -> None:
        super().__init__(graph, target)
        self.views: dict[ir.Value, View] = {}
        self.on_host: set[ir.Value] = set()
        self._types: dict[ir.Type, tuple[DType, tuple[int, ...]]] = {}

    def type_of(self, value: ir.Value) -> tuple[DType, tuple[int, ...]]:
        type_: Any = value.type
        if type_ not in self._types:
            self._types[type_] = dtype_of(type_), tuple(getattr(type_, "shape", (0,)))
        return self._types[type_]

    def space_of(self, value: ir.Value) -> Space:
        return Space.HOST if value in self.on_host else Space.HBM

    def zeros(self, value: ir.Value) -> View:
        return View.splat(0, *self.type_of(value))

    def lower_block(self, block: ir.Block, arguments: Sequence[View]) -> list[View]:
        """Lower the block's ops into the current block, and give what it returns."""
        self.views.update(zip(block.arguments, arguments))
        *ops, terminator = [view.operation for view in block.operations]
        for op in ops:
            self._lower(op)
        return self._operands_of(terminator)

    def _operands_of(self, op: ir.Operation) -> list[View]:
        try:
            return [self.views[value] for value in op.operands]
        except KeyError:
            raise unsupported(op, "it uses a value from outside its grid") from None

    def _lower(self, op: ir.Operation) -> None:
        name, results = op.name, list(op.results)
        if name not in RULES:
            raise unsupported(op, "the NPU has no lowering for it")
        if name not in _EFFECTFUL and all(0 in self.type_of(value)[1] for value in results):
            self.views.update((value, self.zeros(value)) for value in results)
            return
        self.source = source_of(op)
        operands = self._operands_of(op)
        views = RULES[name](self, op, *(self._fetched(op, operands) if self.on_host else operands))
        self.views.update(zip(results, [views] if isinstance(views, View) else views))
        for value in results:
            if self.on_host and value in self.on_host:
                self.views[value] = offload(self, self.views[value])

    def _fetched(self, op: ir.Operation, operands: list[View]) -> list[View]:
        """The operands, with those that the op computes on fetched from the host.

        A later op fetches them again, since a copy that waited for it would take up HBM.
        """
        needed = {i: view for i, view in enumerate(operands) if needs_on_device(op, i)}
        copies = {view: fetch(self, view) for view in dict.fromkeys(needed.values())}
        return [copies[view] if i in needed else view for i, view in enumerate(operands)]
