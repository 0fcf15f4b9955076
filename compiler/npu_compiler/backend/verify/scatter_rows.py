"""Scatters of rows."""

from __future__ import annotations

from npu_compiler.backend.dialect.scatter_rows import (
    OVERWRITE,
    REGROUPABLE,
    ScatterRows,
    total_type,
)
from npu_compiler.backend.verify.calls import check_aliases
from npu_compiler.backend.verify.scope import Scope
from npu_compiler.errors import require
from npu_visa import verifier
from npu_visa.dtypes import I32, I64
from npu_visa.isa import INSTRUCTIONS


def check_scatter_rows(op: ScatterRows, scope: Scope) -> None:
    counts = {"resident": (2, 1, {}), "merged": (3, 2, {0: 2}), "direct": (3, 1, {0: 2})}
    given = len(op.inputs), len(op.outputs), op.aliases
    require(given == counts[op.method], op, f"its tensors are not those of the {op.method} method")
    check_aliases(op, scope)
    folds = (*REGROUPABLE, OVERWRITE) if op.method == "direct" else REGROUPABLE
    require(op.fold in folds, op, f"it can fold only with {', '.join(folds)}")
    if op.fold != OVERWRITE:
        fault = verifier.type_fault(INSTRUCTIONS[op.fold], [op.dtype] * 3)
        require(not fault, op, str(fault))

    (keys, updates, *_), result, tiles = op.inputs, op.outputs[0], op.tiles
    key_types = (I32,) if op.method == "resident" else (I32, I64)
    require(keys.size and keys.dtype in key_types, op, f"it cannot have keys of {keys.dtype}")
    has_rows = op.width and updates.sram_bytes == op.count * op.width * op.dtype.bytes
    require(has_rows, op, "it needs a row of updates for each key")
    wide = total_type(op.fold, op.dtype)
    types = {"resident": (wide,), "merged": (wide, op.dtype), "direct": (op.dtype,)}[op.method]
    is_typed = result.dtype in types and not result.dtype.is_packed
    require(is_typed, op, f"it cannot have a result of {result.dtype}")
    # The last part may have fewer rows, if they are not all stored.
    least = op.parts * op.rows if op.method == "resident" else (op.parts - 1) * op.rows + 1
    holds_rows = least * op.width <= result.size <= op.parts * op.rows * op.width
    require(holds_rows and op.rows % op.stride == 0, op, "its result does not hold its rows")
    require(op.stride == 1 or op.method != "resident", op, "resident rows cannot be interleaved")
    if op.method == "merged":
        table, size = op.outputs[1], min(op.tasks, scope.job.target.cores) * (op.rows + 1)
        require((table.dtype, table.size) == (I32, size), op, f"its table must be {size} of i32")
    is_even = tiles.rows % tiles.streams == 0 and tiles.columns <= op.width
    require(is_even, op, "its tiles must have whole streams, and be no wider than a row")
    require(tiles.replicas == 1 or op.method == "resident", op, "only resident rows have replicas")
