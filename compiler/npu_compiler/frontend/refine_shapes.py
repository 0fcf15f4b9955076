"""Make symbolic shapes static, from those of the inputs.

func @main(%x: tensor<?x4xf32>)    →    func @main(%x: tensor<8x4xf32>)
"""

from __future__ import annotations

from npu_compiler import bytecode
from npu_compiler.errors import CompileError, diagnosing, first_words
from npu_compiler.frontend.attributes import value_of
from npu_compiler.frontend.blocks import arguments_of, results_of
from npu_compiler.frontend.check_attributes import IS_POLYMORPHIC
from npu_compiler.isolation import Reader, read_isolated
from npu_compiler.mlir import bytecode_of, ir, main_of, refine_polymorphic_shapes, run_pipeline


def _is_symbolic(value: ir.Value) -> bool:
    return isinstance(value.type, ir.ShapedType) and not value.type.has_static_shape


def settle_arguments(module: ir.Module, shapes: tuple[tuple[int, ...], ...] | None) -> bool:
    """Return whether the other shapes are still to be refined."""
    main = main_of(module)
    arguments = arguments_of(main)
    symbolic = [argument for argument in arguments if _is_symbolic(argument)]
    if symbolic and shapes is None:
        raise CompileError(
            f"argument {symbolic[0].arg_number} has the symbolic shape {symbolic[0].type}; "
            "give inputs to settle it"
        )
    is_open = value_of(module.operation, IS_POLYMORPHIC)
    if not (symbolic or is_open or any(map(_is_symbolic, results_of(main)))):
        return False
    if symbolic and shapes is not None:
        if len(shapes) != len(arguments):
            raise CompileError(f"the program takes {len(arguments)} inputs, not {len(shapes)}")
        # A quantized type holds commas.
        types = ",".join(f'"{_settled_type(x, shapes[x.arg_number])}"' for x in arguments)
        with diagnosing("cannot refine the shapes"):
            run_pipeline(f"stablehlo-refine-arguments{{types='{types}'}}", module)
    return True


def refine_shapes(module: ir.Module, is_file: bool) -> ir.Module:
    """XLA's passes trust attributes that no verifier checks, so a file is refined in a child."""
    program = bytecode_of(module)
    if not is_file:
        return _refine(program)
    reader = Reader("XLA's refinement of its shapes", _refine, _damaged, bytecode.BYTES_PER_SECOND)
    return bytecode.read(read_isolated(reader, program))


def _damaged(program: bytes, reason: str) -> CompileError:
    return CompileError(f"the program is damaged ({reason})")


def _refine(program: bytes) -> ir.Module:
    try:
        return ir.Module.parse(refine_polymorphic_shapes(program, enable_shardy=True))
    except RuntimeError as error:
        reason = first_words(error)
        raise CompileError(f"the inputs' shapes do not fit the program: {reason}") from None


def _settled_type(argument: ir.BlockArgument, shape: tuple[int, ...]) -> ir.Type:
    declared = argument.type
    if not _is_symbolic(argument):
        return declared
    fits = not declared.has_rank or (
        declared.rank == len(shape)
        and all(
            size < 0 or size == given for size, given in zip(declared.shape, shape, strict=True)
        )
    )
    if not fits:
        raise CompileError(
            f"input {argument.arg_number} has shape {shape}, but the program takes {declared}"
        )
    return ir.RankedTensorType.get(shape, declared.element_type)
