"""Rewrite every op outside the core with the rule that `rules/` has for it.

    %y = ceil %x    →    %0 = negate %x;  %1 = floor %0;  %y = negate %1

What a rule emits is decomposed in its turn. Arithmetic on complex numbers becomes arithmetic on
their parts; moving them about is left for `flatten_types`.
"""

from __future__ import annotations

import re

from npu_compiler.errors import CompileError, unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import call_target_of
from npu_compiler.frontend.blocks import block_of, ops_within, replace, splice
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.core import COMPOUND, CORE, CUSTOM_KERNELS
from npu_compiler.frontend.import_dialects import why_foreign
from npu_compiler.frontend.rules import Rule, rule_for
from npu_compiler.frontend.rules.scatter import absorb_into_scatters
from npu_compiler.frontend.shardings import meshes_of
from npu_compiler.job import Job
from npu_compiler.mlir import UnknownTypeError, dtype_of, ir, main_of
from npu_visa.dtypes import I32, I64, Kind

_MAY_REMAIN = CORE | COMPOUND | CUSTOM_KERNELS
# Why a custom call is refused, by how its target starts.
_OTHER_PLATFORMS = {
    r"lapack_|blas_|(cu|hip)(solver|sparse|blas)?_": (
        'it belongs to another platform; export with platforms=["npu"]'
    ),
    r"tpu_custom_call|mosaic_gpu|__gpu\$xla\.gpu\.triton|triton_kernel_call": (
        "it is a Mosaic or Triton kernel, already compiled for another chip; export the Pallas "
        'program with platforms=["npu"]'
    ),
    r"__(cublas|cudnn|onednn|cub\$)": (
        "XLA chose this library call for another platform; give the dump from before optimizations"
    ),
}


def decompose(module: ir.Module, job: Job) -> None:
    main = main_of(module)
    decomposer = _Decomposer()
    for argument in block_of(main).arguments:
        decomposer.note_type(argument.type, main)
    decomposer.visit(block_of(main))
    job.has_compound_types = decomposer.has_compound_types
    # Meshes, and the comparators of custom calls, have been read by now.
    if meshes_of(module):
        for inner in ops_within(main):
            if "sdy.sharding" in inner.attributes:
                del inner.attributes["sdy.sharding"]
    for op in list(module.body.operations):
        if op != main:
            op.erase()


class _Decomposer:
    def __init__(self) -> None:
        self.has_compound_types = False
        self._types: set[ir.Type] = set()
        self._complex_types: set[ir.Type] = set()

    def note_type(self, mlir_type: ir.Type, op: ir.Operation) -> None:
        self._types.add(mlir_type)
        if not isinstance(mlir_type, ir.ShapedType):
            self.has_compound_types = True
            return
        if not mlir_type.has_static_shape:
            raise unsupported(op, "dynamic shapes are not supported")
        try:
            if dtype_of(mlir_type).kind is Kind.COMPLEX:
                self.has_compound_types = True
                self._complex_types.add(mlir_type)
        except UnknownTypeError as error:
            raise unsupported(op, str(error)) from None

    def visit(self, block: ir.Block) -> None:
        self._visit_ops([view.operation for view in block])

    def _visit_ops(self, ops: list[ir.Operation]) -> None:
        for op in ops:
            if op.name == "stablehlo.case" and (branch := _known_branch(op)) is not None:
                self._visit_ops(splice(branch, op))
                continue
            if op.name == "stablehlo.set_dimension_size" and absorb_into_scatters(op):
                continue
            if op.name == "stablehlo.dot_general" and len(op.operands) > 2:
                raise unsupported(op, "the NPU has no block scaling or sparsity; expand them first")
            for result in op.results:
                if result.type not in self._types:
                    self.note_type(result.type, op)
            for region in op.regions:
                for inner in region:
                    self.visit(inner)
            on_complex = bool(self._complex_types) and any(
                value.type in self._complex_types for value in (*op.operands, *op.results)
            )
            rule = rule_for(op, on_complex)
            if not (rule and self._rewrite(op, rule)) and op.name not in _MAY_REMAIN:
                raise unsupported(op, _why_not(op))

    def _rewrite(self, op: ir.Operation, rule: Rule) -> bool:
        """The rule writes into a block of its own, which is how its ops are found again."""
        scratch = ir.Operation.create("npu.scratch", regions=1, ip=False)
        block = scratch.regions[0].blocks.append()
        try:
            with ir.InsertionPoint(block), op.location:
                results = _apply(rule, op)
                if results is None:
                    return False
                # As operands, the results follow their own replacement.
                holder = b.create("return", results, [])
            self.visit(block)
            for old, new in zip(op.results, holder.operands, strict=True):
                if old.type != new.type:
                    raise unsupported(op, f"its operands give a result of type {new.type}")
            for new_op in list(block)[:-1]:
                new_op.move_before(op)
            replace(op, holder.operands)
            return True
        finally:
            scratch.erase()


def _why_not(op: ir.Operation) -> str:
    target = call_target_of(op) or ""
    for pattern, reason in _OTHER_PLATFORMS.items():
        if re.match(pattern, target):
            return reason
    if target:
        return "the NPU has no lowering for it; give it a body with libnpu.kernels.register"
    if origin := why_foreign(op.name.partition(".")[0]):
        return f"it is {origin}"
    return "the NPU has no lowering for it"


def _known_branch(case: ir.Operation) -> ir.Block | None:
    """An export for several platforms branches to each one's code, which need not compile here."""
    index = Tensor.of(case.operands[0])
    if conversion := index.defined_by("convert"):
        index = Tensor.of(conversion.operands[0])
    if (known := index.known()) is None or index.dtype not in (I32, I64):
        return None
    chosen, last = int(known.astype(I32.numpy)), len(case.regions) - 1
    return case.regions[chosen if 0 <= chosen < last else last].blocks[0]


def _apply(rule: Rule, op: ir.Operation) -> list[Tensor] | None:
    types = [result.type for result in op.results]
    are_empty = all(isinstance(t, ir.ShapedType) and 0 in t.shape for t in types)
    if types and are_empty and op.name not in ("stablehlo.custom_call", "stablehlo.constant"):
        return [b.full(t.shape, 0, dtype_of(t)) for t in types]
    try:
        results = rule(op, *map(Tensor.of, op.operands))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # MLIR has verified every other op, so there the fault is the rule's.
        if op.name != "stablehlo.custom_call" or isinstance(error, CompileError):
            raise
        raise unsupported(op, "its operands or attributes are not those of its target") from error
    if results is None:
        return None
    results = [results] if isinstance(results, Tensor) else list(results)
    if len(types) == 1 and isinstance(types[0], ir.TupleType) and results[0].value.type != types[0]:
        return [Tensor.of(b.create("tuple", results, types).result)]
    if len(results) != len(types):
        raise unsupported(op, f"its operands give {len(results)} results")
    return results
