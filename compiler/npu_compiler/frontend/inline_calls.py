"""Replace calls, composites, fusions and one-device manual computations with their bodies.

func @main(%x) { %y = call @f(%x) loc(A) }        func @main(%x) {
func @f(%x) { %y = abs %x loc(B) }            →     %y = abs %x loc(callsite(B at A)) }
"""

from __future__ import annotations

from npu_compiler.frontend.attributes import attribute, entries_of
from npu_compiler.frontend.blocks import block_of, replace, splice
from npu_compiler.frontend.open_kernels import is_kernel_call, open_kernel
from npu_compiler.job import Job
from npu_compiler.mlir import ir, main_of, run_pipeline
from npu_compiler.sources import COMPOSITE_PREFIX, source_of

# The attribute that names the function, for ops that call one.
CALLEE = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_HOLDS_ITS_BODY = ("sdy.manual_computation", "sdy.named_computation", "mhlo.fusion")
# JAX wraps these in composites so that they survive serialisation. The ops themselves compile to
# better code than their bodies do.
_KNOWN_COMPOSITES = ("chlo.erf", "chlo.top_k")

# An op to visit, and the location of the call that brought it.
_Visit = tuple[ir.OpView, ir.Location | None]


def inline_calls(module: ir.Module, job: Job) -> None:
    """`check_limits` has seen that every callee has a body, and that none calls itself."""
    main = main_of(module)
    symbols = ir.SymbolTable(module.operation)
    pending: list[_Visit] = [(op, None) for op in _calls_in(main)]
    while pending:
        op, call_location = pending.pop()
        if call_location is not None:
            op.location = ir.Location.callsite(op.location, [call_location])
        name = op.name
        if name == "stablehlo.composite" and op.attributes["name"].value in _KNOWN_COMPOSITES:
            _unwrap(op)
        elif name in CALLEE:
            location = _location_of_call(op)
            copy = symbols[op.attributes[CALLEE[name]].value].clone(ip=False)
            pending += [(inner, location) for inner in splice(block_of(copy), op)]
            copy.erase()
        elif name in _HOLDS_ITS_BODY:
            pending += [(inner, call_location) for inner in splice(block_of(op), op)]
        else:
            if is_kernel_call(op.operation):
                op = open_kernel(op.operation, symbols)
            for region in op.regions:
                pending += [(inner.operation, call_location) for block in region for inner in block]
    _remove_unused_functions(module, main)


def _remove_unused_functions(module: ir.Module, main: ir.OpView) -> None:
    """One that a custom call names, such as its comparator, is still in use."""
    others = [op for op in module.body if op != main and op.operation.name == "func.func"]
    if others:
        main.attributes["sym_visibility"] = ir.StringAttr.get("public")
        for function in others:
            function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        run_pipeline("symbol-dce", module)


def _calls_in(function: ir.OpView) -> list[ir.Operation]:
    calls = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in CALLEE or op.name in _HOLDS_ITS_BODY or is_kernel_call(op):
            calls.append(op)
            return ir.WalkResult.SKIP
        return ir.WalkResult.ADVANCE

    function.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return calls


def _location_of_call(op: ir.Operation) -> ir.Location:
    if op.name != "stablehlo.composite":
        return op.location
    return composite_location(op, op.attributes["name"].value)


def composite_location(op: ir.Operation, name: str) -> ir.Location:
    """The location of a call, made where `op` is, whose ops are to be known by this name."""
    source = source_of(op)
    label = COMPOSITE_PREFIX + name.removeprefix("chlo.").replace("/", ".")
    position = ir.Location.file(source.file, source.line, 0) if source.file else None
    return ir.Location.name(f"{source.scope}/{label}".lstrip("/"), position)


def _unwrap(composite: ir.Operation) -> None:
    attributes = composite.attributes
    op = ir.Operation.create(
        attributes["name"].value,
        [result.type for result in composite.results],
        list(composite.operands),
        entries_of(attribute(composite, "composite_attributes", ())),
        loc=composite.location,
        ip=ir.InsertionPoint(composite),
    )
    replace(composite, op.results)
