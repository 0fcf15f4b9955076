"""The memories that a program wants its arrays in, which frameworks name by a memory kind."""

from __future__ import annotations

from npu_compiler.frontend.attributes import attribute, value_of
from npu_compiler.mlir import ir, main_of
from npu_visa.program import Space

MEMORY_KIND = "mhlo.memory_kind"
HINTS, PLACEMENT = "mhlo.frontend_attributes", "_xla_buffer_placement"
ANNOTATION = "annotate_device_placement"
SPACES = {"device": Space.HBM, "l2": Space.L2, "pinned_host": Space.HOST}
_SIDES = "arg_attrs", "res_attrs"
_MOVES = {"MoveToHost": "pinned_host", "MoveToDevice": "device"}

# For the arguments and for the results, the kind at each position that lies outside HBM.
Kinds = list[dict[int, str]]


def text_in(entries: ir.Attribute | None, name: str) -> str | None:
    if isinstance(entries, ir.DictAttr) and name in entries:
        return entries[name].value if isinstance(entries[name], ir.StringAttr) else None
    return None


def kinds_of(module: ir.Module) -> Kinds:
    main = main_of(module)
    sides = ([text_in(each, MEMORY_KIND) for each in attribute(main, side, ())] for side in _SIDES)
    return [
        {i: kind for i, kind in enumerate(kinds) if kind in SPACES and kind != "device"}
        for kinds in sides
    ]


def placement_of(call: ir.Operation) -> str | None:
    """The memory kind that a custom call puts its operand in."""
    if value_of(call, "call_target_name") not in (*_MOVES, ANNOTATION):
        return None
    hints = attribute(call, HINTS)
    return _MOVES.get(value_of(call, "call_target_name")) or text_in(hints, PLACEMENT)


def mark_kinds(module: ir.Module, kinds: Kinds, is_marked: bool = True) -> None:
    """XLA's partitioner would drop the marks, so they are taken off and put back around it."""
    main = main_of(module)
    for side, marked, types in zip(_SIDES, kinds, (main.type.inputs, main.type.results)):
        if not marked:
            continue
        annotations = [
            {e.name: e.attr for e in each} for each in attribute(main, side, [()] * len(types))
        ]
        for position, kind in marked.items():
            annotations[position].pop(MEMORY_KIND, None)
            if is_marked:
                annotations[position][MEMORY_KIND] = ir.StringAttr.get(kind)
        main.attributes[side] = ir.ArrayAttr.get([*map(ir.DictAttr.get, annotations)])
