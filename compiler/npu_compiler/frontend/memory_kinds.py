"""The memories that a program wants its arrays in, which frameworks name by a memory kind."""

from __future__ import annotations

from npu_compiler.annotations import SIDES, annotations_of, set_annotations
from npu_compiler.frontend.attributes import (
    FRONTEND_ATTRIBUTES,
    attribute,
    call_target_of,
)
from npu_compiler.mlir import ir, main_of
from npu_visa.program import Space

MEMORY_KIND = "mhlo.memory_kind"
# The frontend attribute of a placement.
PLACEMENT = "_xla_buffer_placement"
PLACEMENT_CALL = "annotate_device_placement"
SPACES = {"device": Space.HBM, "l2": Space.L2, "pinned_host": Space.HOST}
_MOVES = {"MoveToHost": "pinned_host", "MoveToDevice": "device"}

# For the arguments and for the results, the kind at each position that lies outside HBM.
MemoryKinds = list[dict[int, str]]


def text_in(entries: ir.Attribute | None, name: str) -> str | None:
    if isinstance(entries, ir.DictAttr) and name in entries:
        return entries[name].value if isinstance(entries[name], ir.StringAttr) else None
    return None


def kinds_of(module: ir.Module) -> MemoryKinds:
    main = main_of(module)
    sides = ([text_in(each, MEMORY_KIND) for each in attribute(main, side, ())] for side in SIDES)
    return [
        {i: kind for i, kind in enumerate(kinds) if kind in SPACES and kind != "device"}
        for kinds in sides
    ]


def placement_of(call: ir.Operation) -> str | None:
    """The memory kind that a custom call puts its operand in."""
    if (target := call_target_of(call)) == PLACEMENT_CALL:
        return text_in(attribute(call, FRONTEND_ATTRIBUTES), PLACEMENT)
    return _MOVES.get(target or "")


def mark_kinds(module: ir.Module, kinds: MemoryKinds, is_marked: bool = True) -> None:
    """XLA's partitioner would drop the marks, so they are taken off and put back around it."""
    main = main_of(module)
    for side, marked in zip(SIDES, kinds):
        if not marked:
            continue
        items = annotations_of(main, side)
        for position, kind in marked.items():
            items[position].pop(MEMORY_KIND, None)
            if is_marked:
                items[position][MEMORY_KIND] = ir.StringAttr.get(kind)
        set_annotations(main, side, items)
