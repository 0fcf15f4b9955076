"""The tables of decomposition rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from npu_compiler.frontend.attributes import enum_of
from npu_compiler.frontend.blocks import element_types, types_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.core import qualified
from npu_compiler.mlir import ir

# A rule takes the op and its operands, and gives its results, or None to keep the op as it is.
Rule = Callable[..., Tensor | Sequence[Tensor] | None]
_RuleT = TypeVar("_RuleT", bound=Rule)

RULES: dict[str, Rule] = {}
# These come before RULES for an op with a complex operand or result.
COMPLEX_RULES: dict[str, Rule] = {}
CUSTOM_CALL_RULES: dict[str, Rule] = {}
# An attribute, and the rule for an op that has it. These come first of all.
ATTRIBUTE_RULES: dict[str, tuple[str, Rule]] = {}


def _register(table: dict[str, Rule], names: Sequence[str]) -> Callable[[_RuleT], _RuleT]:
    def register(rule: _RuleT) -> _RuleT:
        table.update(dict.fromkeys(names, rule))
        return rule

    return register


def decomposes(names: str) -> Callable[[_RuleT], _RuleT]:
    return _register(RULES, sorted(qualified(names)))


def decomposes_complex(names: str) -> Callable[[_RuleT], _RuleT]:
    return _register(COMPLEX_RULES, sorted(qualified(names)))


def implements(targets: str) -> Callable[[_RuleT], _RuleT]:
    """Register a rule for custom calls with any of these targets."""
    return _register(CUSTOM_CALL_RULES, targets.split())


def honours(attribute: str, names: str) -> Callable[[_RuleT], _RuleT]:
    """Register a rule for those of these ops that have the attribute."""

    def register(rule: _RuleT) -> _RuleT:
        ATTRIBUTE_RULES.update(dict.fromkeys(qualified(names), (attribute, rule)))
        return rule

    return register


def rule_for(op: ir.Operation, on_complex: bool) -> Rule | None:
    name = op.name
    if name in ATTRIBUTE_RULES and ATTRIBUTE_RULES[name][0] in op.attributes:
        return ATTRIBUTE_RULES[name][1]
    if on_complex and name in COMPLEX_RULES:
        return COMPLEX_RULES[name]
    if name == "stablehlo.custom_call":
        return CUSTOM_CALL_RULES.get(op.attributes["call_target_name"].value)
    # Comparisons are too common to send each through a rule.
    if name == "stablehlo.compare" and enum_of(op, "compare_type") != "TOTALORDER":
        return None
    return RULES.get(name)


def results_like(op: ir.Operation) -> list[ir.Type]:
    """The types of the op's results. A custom call that came from HLO has them in a tuple."""
    types = types_of(op.results)
    if len(types) == 1 and isinstance(types[0], ir.TupleType):
        return element_types(types[0])
    return types


def shape_of(op: ir.Operation, result: int = 0) -> tuple[int, ...]:
    return tuple(results_like(op)[result].shape)
