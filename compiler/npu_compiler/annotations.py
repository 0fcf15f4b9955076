"""What is said of each argument and result of a function: its `arg_attrs` and `res_attrs`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from npu_compiler.mlir import ir

ARG_ATTRS, RES_ATTRS = SIDES = "arg_attrs", "res_attrs"
# An argument may give its memory to any result, or to the one that it names.
DONOR, ALIASED_RESULT = "jax.buffer_donor", "tf.aliasing_output"


def annotations_of(function: ir.OpView, side: str) -> list[dict[str, ir.Attribute]]:
    """A copy, with an item for every argument or result."""
    if side in function.attributes:
        return [{entry.name: entry.attr for entry in each} for each in function.attributes[side]]
    signature = function.attributes["function_type"].value
    return [{} for _ in (signature.inputs if side == ARG_ATTRS else signature.results)]


def set_annotations(
    function: ir.OpView, side: str, items: Iterable[Mapping[str, ir.Attribute]]
) -> None:
    function.attributes[side] = ir.ArrayAttr.get([*map(ir.DictAttr.get, items)])


def drop_annotations(function: ir.OpView) -> None:
    """After this, the number of arguments and results may change."""
    for side in SIDES:
        if side in function.attributes:
            del function.attributes[side]


def mark_donors(function: ir.OpView, donors: Collection[int]) -> None:
    items = annotations_of(function, ARG_ATTRS)
    for position in donors:
        items[position][DONOR] = ir.BoolAttr.get(True)
    set_annotations(function, ARG_ATTRS, items)


def take_donors(function: ir.OpView) -> set[int]:
    """Remove every donation, and give the positions of the arguments that made one."""
    items, donors = annotations_of(function, ARG_ATTRS), set()
    for position, annotation in enumerate(items):
        for name in annotation.keys() & {DONOR, ALIASED_RESULT}:
            donors.add(position)
            del annotation[name]
    set_annotations(function, ARG_ATTRS, items)
    return donors
