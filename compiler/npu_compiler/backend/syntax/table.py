"""The ops of the `npu` dialect. Each is declared here, once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from npu_compiler.backend.dialect import graph, grid_ops, kernel, scheduled
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.grid import Grid, GridFunction
from npu_compiler.backend.dialect.kernel import Node
from npu_compiler.backend.dialect.ragged_dot import RaggedDot
from npu_compiler.backend.dialect.scatter_rows import ScatterRows
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef, TileOp
from npu_compiler.backend.dialect.schema import Carried, Result
from npu_compiler.backend.dialect.sort import Sort
from npu_compiler.backend.dialect.values import Integer, Register, Tensor
from npu_compiler.backend.syntax.row import Row
from npu_compiler.backend.verify import (
    calls,
    control,
    functions,
    kernels,
    ragged_dot,
    residents,
    scatter_rows,
    sections,
    sorts,
)
from npu_compiler.backend.verify.scope import Parent
from npu_visa import isa, rules
from npu_visa.dtypes import DType
from npu_visa.isa import Form, Unit

# A release that changes what any text means raises this, and goes on reading the earlier ones.
VERSION = 1


class Constant(NamedTuple):
    """A tensor that holds `data`: its elements in row-major order, a byte or more for each."""

    tensor: Result[Tensor]
    data: bytes


class Empty(NamedTuple):
    """A tensor of no elements, which no op needs to write."""

    tensor: Result[Tensor]


class Place(NamedTuple):
    """Where a tensor lies, once memory is planned. Several ops may then write it."""

    tensor: Result[Tensor]
    at: graph.Placement


class Update(NamedTuple):
    """The kernel writes only a part of `output`. The rest is as in `prior`, or else unwritten."""

    output: Tensor
    prior: Tensor | None


class Yield(NamedTuple):
    """Ends a block that gives values."""

    values: list[Tensor | Integer]


# The op that stands for each item of these fields.
DECLARATIONS = {"constants": Constant, "placements": Place, "updates": Update}

_PROGRAM, _SECTION = (Parent.PROGRAM,), (Parent.SECTION,)
_FUNCTIONS = Parent.PROGRAM, Parent.GRID
_SCHEDULED = Parent.SCHEDULE, Parent.SECTION
_ANYWHERE = _FUNCTIONS + _SCHEDULED
_FOLDING = ", over the `folded` axes. It may skip terms outside any window of `access`."
_ARGUMENTS = {
    Form.REGISTER: Result[Register],
    Form.SCALAR: Integer,
    Form.SCALARS: tuple[Integer, ...],
    Form.SRAM: MemRef,
    Form.HBM: MemRef,
    Form.SOURCE: MemRef | Broadcast,
    Form.SPLAT: Broadcast,
}


def _element(name: str, args: str, doc: str, uses: str = "", op: str = "", **hints: Any) -> Row:
    """An op in a kernel's expression. `uses` names the fields of a node that it needs."""
    if "tensor" in uses:
        hints["tensor"] = Tensor
    unused = tuple(field for field in ("tensor", "access", "bits", "folded") if field not in uses)
    operands = dict.fromkeys(args.split(), Node)
    fixed, parents = {"op": op or name}, (Parent.KERNEL,)
    return Row(name, Node, parents, kernels.check_node, doc, fixed, unused, operands, hints)


def _of_the_isa() -> Iterator[Row]:
    """Branches, `rotate` and barriers aside, each instruction is an op."""
    for instr in isa.TABLE:
        args = {operand.name: _ARGUMENTS.get(operand.form) for operand in instr.operands}
        fixed = {"instruction": instr.name}
        if not args or None in args.values():
            continue
        if args.get("dst") and MemRef not in args.values():
            doc, parents = instr.doc.replace("dst", "result"), _ANYWHERE
            del args["dst"]
            yield Row(instr.name, graph.Arithmetic, parents, None, doc, fixed, args=args)
            continue
        name = f"{instr.unit.value.partition('_')[0]}.{instr.name}"
        yield Row(name, TileOp, _SECTION, sections.check_tile_op, instr.doc, fixed, args=args)
        if instr.unit in (Unit.VECTOR, Unit.MATRIX) and instr.name != kernel.IOTA:
            folds = instr.unit is Unit.MATRIX or rules.is_reduction(instr)
            reads = " ".join(name for name, hint in args.items() if hint is not Integer)
            doc, uses = (_FOLDING, "folded access") if folds else (".", "")
            yield _element(instr.name, reads.removeprefix("dst"), f"As `{name}`{doc}", uses)


# fmt: off
TABLE = (
    Row("program", graph.Graph, (Parent.MODULE,), functions.check_program),
    Row("constant", Constant, _FUNCTIONS),
    Row("empty", Empty, _FUNCTIONS),
    Row("place", Place, (*_FUNCTIONS, Parent.SCHEDULE)),
    Row("yield", Yield, _ANYWHERE),
    Row("while", graph.While, _ANYWHERE, control.check_while),
    Row("case", graph.Case, _ANYWHERE, control.check_case),
    Row("visa", graph.VisaCall, (Parent.PROGRAM, Parent.SCHEDULE), calls.check_listing),

    Row("kernel", kernel.Kernel, _FUNCTIONS, kernels.check_kernel,
        hints={"outputs": Carried[list[Tensor]]}),
    Row("read", graph.Read, _FUNCTIONS, kernels.check_read),
    Row("keep", graph.Keep, _FUNCTIONS),
    Row("reside", graph.Reside, _PROGRAM, residents.check_reside),
    Row("copy", graph.Copy, _PROGRAM, residents.check_copy),
    Row("preload", graph.Preload, _PROGRAM, kernels.check_preload),
    Row("transfer", graph.Transfer, _PROGRAM, kernels.check_transfer),
    Row("reserve", graph.Reserve, _PROGRAM),
    Row("send", graph.Send, _FUNCTIONS),
    Row("recv", graph.Receive, _FUNCTIONS),
    Row("collective", Collective, _PROGRAM, calls.check_collective),
    Row("sort", Sort, _PROGRAM, sorts.check_sort),
    Row("scatter_rows", ScatterRows, _PROGRAM, scatter_rows.check_scatter_rows),
    Row("ragged_dot", RaggedDot, _PROGRAM, ragged_dot.check_ragged_dot),
    Row("grid", Grid, _PROGRAM, calls.check_grid),
    Row("function", GridFunction, (Parent.CALL,), functions.check_grid_function),
    Row("fetch", grid_ops.Fetch, (Parent.GRID,)),
    Row("spill", grid_ops.Spill, (Parent.GRID,)),
    Row("relay", grid_ops.Relay, (Parent.GRID,)),
    Row("put", grid_ops.Put, (Parent.GRID,)),
    Row("count", grid_ops.Count, (Parent.GRID,)),
    Row("signal", grid_ops.Signal, (Parent.GRID,)),
    Row("wait", grid_ops.Wait, (Parent.GRID,)),

    Row("update", Update, (Parent.KERNEL,)),
    _element("load", "", "The element at `access`, or `bits` outside its windows.",
             "tensor access bits"),
    _element("gather", "index", "The element that lies `index` elements past `access`.",
             "tensor access", kernel.LOAD),
    _element("store", "value", "Writes `value` to the element at `access`.",
             "tensor access", dtype=DType),
    _element("scatter", "value index",
             "Writes `value` `index` elements past `access`, or nowhere if `index` is negative.",
             "tensor access", kernel.STORE, dtype=DType),
    _element("splat", "", "The element that has these `bits`.", "bits"),
    _element("viota", "", "The number that `access` gives.", "access"),
    _element("bitcast", "a", "The same bits, as another type."),
    _element("running_max", "a", "The maximum of `a` over the tiles of the `folded` axes so far.",
             "folded"),
    _element("previous", "maximum", "A `running_max`, as it stood one tile earlier."),
    _element("rescaled_sum", "factor share",
             "For each tile of the `folded` axes, total = total * `factor` + `share`, where "
             "`share` folds that tile alone. A factor of 0 drops the total, whatever it holds.",
             "folded access"),

    Row("section", scheduled.Section, (Parent.SCHEDULE,), sections.check_section),
    Row("barrier", scheduled.Barrier, (Parent.SCHEDULE,)),
    Row("arrive", scheduled.Arrive, (Parent.SCHEDULE,)),
    Row("await", scheduled.Await, _SCHEDULED),
    Row("for", scheduled.For, _SCHEDULED, control.check_for),
    Row("stage", scheduled.Stage, (Parent.LOOP,)),
    Row("if", scheduled.If, _SECTION, control.check_if),
    Row("allocate", scheduled.Allocate, _SCHEDULED, sections.check_allocate),
    Row("advance", scheduled.Advance, _SECTION),
    Row("rotate", scheduled.Rotate, _SECTION, sections.check_rotate),
    Row("memref", MemRef, _SECTION),
    Row("broadcast", Broadcast, _SECTION),
    *_of_the_isa(),
)
# fmt: on

ROWS = {f"npu.{row.name}": row for row in TABLE}
_BY_CLASS = {(row.cls, *row.fixed.values(), len(row.args or ())): row for row in TABLE}


def row_of(op: Any) -> Row:
    if isinstance(op, Node):
        return _BY_CLASS[Node, op.op, len(op.args)]
    if isinstance(op, graph.Arithmetic | TileOp):
        return _BY_CLASS[type(op), op.instruction, len(op.args)]
    return _BY_CLASS[type(op), 0]
