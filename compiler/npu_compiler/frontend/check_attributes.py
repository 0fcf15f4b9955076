"""Refuse an attribute of the wrong kind, where no dialect's verifier would."""

from __future__ import annotations

from npu_compiler.annotations import ALIASED_RESULT, ARG_ATTRS, DONOR, annotations_of
from npu_compiler.errors import CompileError
from npu_compiler.frontend.attributes import FRONTEND_ATTRIBUTES, entries_of
from npu_compiler.mlir import ir, main_of

# Attributes of the module.
ALIASES, IS_POLYMORPHIC = "mhlo.input_output_alias", "jax.uses_shape_polymorphism"


def _is_integer(value: ir.Attribute | None) -> bool:
    return isinstance(value, ir.IntegerAttr | ir.BoolAttr)


def _fields(value: ir.Attribute | None) -> dict[str, ir.Attribute]:
    return entries_of(value) if isinstance(value, ir.DictAttr) else {}


def _is_alias(value: ir.Attribute) -> bool:
    fields = _fields(value)
    has_argument = _is_integer(_fields(fields.get("alias")).get("parameter_number"))
    return has_argument and isinstance(fields.get("output_index"), ir.DenseI64ArrayAttr)


_KINDS = {
    ALIASED_RESULT: ("an integer", _is_integer),
    ALIASES: (
        "a list of aliases",
        lambda x: isinstance(x, ir.ArrayAttr) and all(map(_is_alias, x)),
    ),
    DONOR: ("true or false", _is_integer),
    FRONTEND_ATTRIBUTES: ("a dictionary", lambda x: isinstance(x, ir.DictAttr)),
    IS_POLYMORPHIC: ("true or false", _is_integer),
}


def check_attributes(module: ir.Module) -> None:
    """Those of the module, and of `main`'s arguments."""
    own = module.operation.attributes
    holders = [{name: own[name] for name in own}, *annotations_of(main_of(module), ARG_ATTRS)]
    for holder in holders:
        for name, (kind, fits) in _KINDS.items():
            if name in holder and not fits(holder[name]):
                raise CompileError(f"the program's {name} is not {kind}")
