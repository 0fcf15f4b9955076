"""The layouts that a program asks for its arguments and results, in each of their spellings.

XLA writes a layout from minor to major, and whatever else it has after a colon: `{0,1:T(8,128)}`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu_compiler.annotations import ARG_ATTRS, RES_ATTRS, SIDES, annotations_of, set_annotations
from npu_compiler.errors import CompileError, UnsupportedError
from npu_compiler.frontend.attributes import attribute, call_target_of
from npu_compiler.frontend.blocks import arguments_of, leaf_types, replace, results_of
from npu_compiler.mlir import ir, main_of

MODE = "mhlo.layout_mode"
_DEFAULT, _AUTO = "default", "auto"
_BETWEEN_LEAVES = ";"  # In the mode of a tuple, which is our own spelling.
_LAYOUT = re.compile(r"\{([0-9]{1,9}(?:,[0-9]{1,9})*)?(?::(.*))?\}")
# Narrow types are packed in HBM, whether or not a layout says so.
_ELEMENT_SIZE = re.compile(r"E\(4\)")
# What XLA's conversion from HLO leaves on the module, for the arguments and for the results.
ENTRY_PREFIX = "mhlo.xla_entry_computation_"
_ENTRY_LAYOUTS = f"{ENTRY_PREFIX}parameter_layouts", f"{ENTRY_PREFIX}result_layout"
_ENTRY_TILES = f"{ENTRY_PREFIX}parameter_tiles", f"{ENTRY_PREFIX}result_tiles"


class Layout(NamedTuple):
    """Its `order` is the axes from major to minor, or empty for row-major."""

    order: tuple[int, ...] = ()
    rest: str = ""  # Tiles, a memory space and so on, which the chip has none of.


class Layouts(NamedTuple):
    """In XLA's text, for each argument and each result once tuples are spread out."""

    arguments: list[str]
    results: list[str]


def parse_layout(text: str, leaf: ir.Type, what: str) -> Layout:
    if text in (_DEFAULT, _AUTO) or not isinstance(leaf, ir.RankedTensorType):
        return Layout()
    match = _LAYOUT.fullmatch(text.replace(" ", ""))
    order = [int(axis) for axis in reversed(match[1].split(","))] if match and match[1] else []
    if not match or sorted(order) != list(range(leaf.rank)):
        raise CompileError(f"{what} is {leaf}, and cannot have the layout {text[:80]!r}")
    rest = _ELEMENT_SIZE.sub("", match[2] or "")
    return Layout(tuple(order) if order != sorted(order) else (), rest)


def settle_layouts(module: ir.Module, is_file: bool) -> None:
    """Leave every layout as a mode of `main`, and remove the constraints that those then meet.

    An automatic layout is that of a constraint on the value, or else row-major. HLO's own layouts
    count only in a file. In what a framework sends they are whatever XLA's builder inferred, and
    XLA disregards them too.
    """
    main, layouts = main_of(module), layouts_of(module)
    if is_file:
        layouts = _asked_by_entry(module, layouts)
    if not _asks_for_any(layouts):
        return
    arguments, results = (
        [value for value in values for _ in leaf_types(value.type)]
        for values in (arguments_of(main), results_of(main))
    )
    met: set[ir.Operation] = set()
    settled = Layouts(
        [
            _settled(text, _constraints_using(x), met)
            for text, x in zip(layouts.arguments, arguments)
        ],
        [_settled(text, _constraints_giving(y), met) for text, y in zip(layouts.results, results)],
    )
    put_layouts(module, settled)
    for op in met:
        replace(op, op.operands)


def layouts_of(module: ir.Module) -> Layouts:
    main = main_of(module)
    return Layouts(
        _modes(main, ARG_ATTRS, arguments_of(main)), _modes(main, RES_ATTRS, results_of(main))
    )


def take_layouts(module: ir.Module) -> Layouts:
    """Remove them, so that XLA does not act on them."""
    layouts = layouts_of(module)
    put_layouts(module, Layouts([], []))
    return layouts


def put_layouts(module: ir.Module, layouts: Layouts) -> None:
    """Replace those that it has."""
    main = main_of(module)
    sides = arguments_of(main), results_of(main)
    for side, values, texts in zip(SIDES, sides, layouts):
        items, remaining = annotations_of(main, side), iter(texts)
        for value, annotation in zip(values, items):
            annotation.pop(MODE, None)
            own = [next(remaining, _DEFAULT) for _ in leaf_types(value.type)]
            if set(own) - {_DEFAULT}:
                annotation[MODE] = ir.StringAttr.get(_BETWEEN_LEAVES.join(own))
        if side in main.attributes or any(items):
            set_annotations(main, side, items)


def state_entry_layouts(module: ir.Module) -> None:
    """Spell settled layouts as HLO's too, since XLA's conversion to HLO does not read the modes."""
    main, layouts = main_of(module), layouts_of(module)
    if not _asks_for_any(layouts):
        return
    attributes = module.operation.attributes
    sides = arguments_of(main), results_of(main)
    if any(isinstance(value.type, ir.TupleType) for values in sides for value in values):
        raise UnsupportedError("a framework cannot ask for the layouts of a program with tuples")
    for values, texts, name, tiles in zip(sides, layouts, _ENTRY_LAYOUTS, _ENTRY_TILES):
        attributes[name] = ir.ArrayAttr.get([*map(_minor_to_major, texts, values)])
        if tiles in attributes:
            del attributes[tiles]


def _minor_to_major(text: str, value: ir.Value) -> ir.Attribute:
    rank = value.type.rank if isinstance(value.type, ir.RankedTensorType) else 0
    order = parse_layout(text, value.type, "a value of @main").order or range(rank)
    return ir.DenseElementsAttr.get(np.array(order[::-1], np.int64), type=ir.IndexType.get())


def _asks_for_any(layouts: Layouts) -> bool:
    return any(text != _DEFAULT for texts in layouts for text in texts)


def _asked_by_entry(module: ir.Module, stated: Layouts) -> Layouts:
    """The layouts of the HLO that the module came from, where it has any."""
    asked = []
    for modes, *names in zip(stated, _ENTRY_LAYOUTS, _ENTRY_TILES):
        try:
            entries = list(_entries(*(attribute(module.operation, name, []) for name in names)))
        except (TypeError, ValueError, IndexError):
            raise CompileError(f"the program's {names[0]} is not a list of layouts") from None
        if entries and len(entries) != len(modes):
            raise CompileError(f"the program's {names[0]} does not list {len(modes)} layouts")
        asked.append([x if x != _DEFAULT else y for x, y in zip(modes, entries or modes)])
    return Layouts(*asked)


def _settled(text: str, constraints: Iterable[ir.Operation], met: set[ir.Operation]) -> str:
    for op in constraints:
        wanted = _entry_text(op.attributes["result_layouts"][0])
        text = wanted if text == _AUTO else text
        if text == wanted:
            met.add(op)
    return _DEFAULT if text == _AUTO else text


def _constraints_using(argument: ir.Value) -> list[ir.Operation]:
    return [op for use in argument.uses if _is_constraint(op := use.owner.operation)]


def _constraints_giving(result: ir.Value) -> Iterator[ir.Operation]:
    """There is one at most, perhaps behind constraints on the sharding."""
    while isinstance(result, ir.OpResult):
        op = result.owner.operation
        if op.name != "sdy.sharding_constraint" and not _calls(op, "Sharding"):
            yield from filter(_is_constraint, [op])
            return
        result = op.operands[0]


def _is_constraint(op: ir.Operation) -> bool:
    return _calls(op, "LayoutConstraint") and "result_layouts" in op.attributes


def _calls(op: ir.Operation, target: str) -> bool:
    return call_target_of(op) == target and len(op.operands) == len(op.results) == 1


def _modes(main: ir.OpView, side: str, values: Sequence[ir.Value]) -> list[str]:
    modes: list[str] = []
    for value, annotation in zip(values, annotations_of(main, side)):
        mode = annotation.get(MODE)
        if mode is not None and not isinstance(mode, ir.StringAttr):
            raise CompileError(f"the program's {MODE} is not a string")
        text, count = _DEFAULT if mode is None else mode.value, len([*leaf_types(value.type)])
        parts = text.split(_BETWEEN_LEAVES)
        modes += parts if len(parts) == count else [text] * count
    return modes


def _entries(layouts: ir.ArrayAttr, tiles: ir.ArrayAttr) -> Iterator[str]:
    for index, layout in enumerate(layouts):
        own_tiles = tiles[index] if index < len(tiles) else []
        if isinstance(layout, ir.ArrayAttr):
            yield from _entries(layout, own_tiles)
        else:
            yield _entry_text(layout, own_tiles)


def _entry_text(axes: ir.DenseIntElementsAttr, tiles: Sequence[ir.Attribute] = ()) -> str:
    sizes = "".join(f"({_listed(tile)})" for tile in tiles)
    return f"{{{_listed(axes)}{sizes and ':T'}{sizes}}}"


def _listed(numbers: ir.DenseIntElementsAttr) -> str:
    return ",".join(str(numbers[index]) for index in range(len(numbers)))
