"""MLIR, as jaxlib ships it. Every private import from jaxlib is in this file."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Iterator

from jaxlib import _hlo, _jax
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo
from jaxlib.mlir.passmanager import PassManager

from npu_visa.dtypes import DTYPES, PRED, DType, Kind

__all__ = [
    "KEEP",
    "MEMORY",
    "PassManager",
    "bytecode_of",
    "context",
    "dtype_of",
    "element_type",
    "hlo_to_stablehlo",
    "ir",
    "is_about_encoding",
    "main_of",
    "refine_polymorphic_shapes",
    "run_pipeline",
    "spelling_of",
    "stablehlo",
    "xla",
    "xla_hlo",
]

xla, xla_hlo = _jax, _hlo

hlo_to_stablehlo = _jax.mlir.hlo_to_stablehlo
refine_polymorphic_shapes = _jax.mlir.refine_polymorphic_shapes

# The attribute of an `optimization_barrier` whose operands are computed even if nothing uses them.
KEEP = "npu.keep"
# That of one whose results lie in another memory than its operands may: "host" or "hbm".
MEMORY = "npu.memory"

# A context costs milliseconds to make, but never frees an attribute. So one is kept for the next
# compilation until it has read this many bytes of programs.
_CONTEXT_LIFETIME_BYTES = 2**18
_idle_contexts: list[tuple[ir.Context, int]] = []


@functools.cache
def _registry() -> ir.DialectRegistry:
    stablehlo.register_stablehlo_passes()
    mhlo.register_mhlo_passes()
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    return registry


def _new_context() -> ir.Context:
    fresh = ir.Context()
    fresh.enable_multithreading(False)
    fresh.append_dialect_registry(_registry())
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(fresh)
    mhlo.register_mhlo_dialect(fresh)
    fresh.get_dialect_descriptor("func")  # Loads it.
    fresh.allow_unregistered_dialects = True
    # jaxlib has no way to ask for the `quant` dialect, but this pass loads it as a dependency.
    with fresh, ir.Location.unknown():
        run_pipeline("vhlo-legalize-to-stablehlo", ir.Module.create())
    return fresh


@contextlib.contextmanager
def context(program_bytes: int = 0) -> Iterator[ir.Context]:
    """Enter a context that no other thread is using, for a program of about this size."""
    try:
        borrowed, used = _idle_contexts.pop()
    except IndexError:
        borrowed, used = _new_context(), 0
    try:
        with borrowed, ir.Location.unknown():
            yield borrowed
    finally:
        used += program_bytes
        if used < _CONTEXT_LIFETIME_BYTES:
            _idle_contexts.append((borrowed, used))
        else:
            # A remembered type would keep its context alive.
            dtype_of.cache_clear()
            _element_type.cache_clear()


def bytecode_of(module: ir.Module) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def run_pipeline(pipeline: str, module: ir.Module) -> None:
    """Run MLIR's own passes, as `mlir-opt` spells them. A failure raises `ir.MLIRError`."""
    manager = PassManager.parse(f"builtin.module({pipeline})")
    manager.enable_verifier(False)
    manager.run(module.operation)


def is_about_encoding(error: Exception) -> bool:
    """Whether the bindings raised this on meeting a string that is not UTF-8."""
    return isinstance(error, UnicodeDecodeError) or "str_from_cstr" in str(error)


def main_of(module: ir.Module) -> ir.OpView:
    return ir.SymbolTable(module.operation)["main"]


def _spelling(dtype: DType) -> str:
    if dtype.kind is Kind.COMPLEX:
        return f"complex<f{dtype.bits // 2}>"
    if dtype.is_float:
        return re.sub("e.*", lambda layout: layout[0].upper(), dtype.name)
    return f"ui{dtype.bits}" if dtype.kind is Kind.UNSIGNED else f"i{dtype.bits}"


_SPELLINGS = {dtype: _spelling(dtype) for dtype in DTYPES.values()}
_DTYPES = {spelling: dtype for dtype, spelling in _SPELLINGS.items()}


@functools.cache
def dtype_of(mlir_type: ir.Type) -> DType:
    """The element type of a tensor type or of an element type. A token counts as pred."""
    spelling = str(getattr(mlir_type, "element_type", mlir_type))
    if isinstance(mlir_type, ir.ComplexType):
        spelling = str(mlir_type)
    if dtype := _DTYPES.get(spelling):
        return dtype
    if spelling == "!stablehlo.token":
        return PRED
    raise UnknownTypeError(f"the chip has no type {spelling}")


class UnknownTypeError(ValueError):
    """A type has no counterpart in VISA. Passes report it against the op that has it."""


def spelling_of(dtype: DType) -> str:
    return _SPELLINGS[dtype]


def element_type(dtype: DType) -> ir.Type:
    return _element_type(dtype, ir.Context.current)


@functools.cache
def _element_type(dtype: DType, owner: ir.Context) -> ir.Type:
    return ir.Type.parse(_SPELLINGS[dtype], owner)
