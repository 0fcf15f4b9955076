"""Read a program, in whichever form it comes, into a verified module of static shapes."""

from __future__ import annotations

from collections.abc import Mapping

from npu_compiler import bytecode
from npu_compiler.bodies import Body, all_bodies
from npu_compiler.errors import CompileError
from npu_compiler.frontend.attributes import value_of
from npu_compiler.frontend.check_attributes import check_attributes
from npu_compiler.frontend.check_limits import check_limits
from npu_compiler.frontend.exported import is_exported, read_export, restore_arguments
from npu_compiler.frontend.generic_globals import with_generic_globals
from npu_compiler.frontend.import_dialects import import_dialects, naming_other_dialects
from npu_compiler.frontend.layouts import settle_layouts
from npu_compiler.frontend.link_bodies import CARRIER, link_bodies
from npu_compiler.frontend.lower_quantized import lower_quantized
from npu_compiler.frontend.parse_text import NO_FILE, parse_text, utf8_text_of
from npu_compiler.frontend.read_hlo import is_hlo_proto, is_hlo_text, read_hlo
from npu_compiler.frontend.refine_shapes import refine_shapes, settle_arguments
from npu_compiler.mlir import ir
from npu_compiler.options import Options

# Any of these attributes makes a module a dump.
DUMP_VERSION, DUMP_AFTER, DUMP_JOB = "npu.version", "npu.after", "npu.job"


def load(program: bytes, options: Options) -> ir.Module:
    """Parse into the current context. A dump has had the rest done to it, and is left alone."""
    return _load(program, options, all_bodies())


def _load(program: bytes, options: Options, bodies: Mapping[str, Body]) -> ir.Module:
    export = read_export(program) if is_exported(program) else None
    with naming_other_dialects():
        module = _read(export.bytecode if export else program, options.file_name)
    if is_dump(module):
        return module
    name_entry(module)
    if export:
        restore_arguments(module, export)
    check_attributes(module)
    types = check_limits(module)
    import_dialects(module)
    settle_layouts(module, is_file=bool(options.file_name))
    is_polymorphic = settle_arguments(module, options.input_shapes)
    lower_quantized(module, types)
    if is_polymorphic:
        module = refine_shapes(module, is_file=bool(options.file_name))

    def load_body(body: bytes, others: Mapping[str, Body], is_carried: bool) -> ir.Module:
        return _load(body, Options(file_name=options.file_name if is_carried else None), others)

    # Most programs are spared the walk. A file's encoding may hide the name.
    if bodies or options.file_name or CARRIER.encode() in program:
        link_bodies(module, bodies, load_body)
    return module


def is_dump(module: ir.Module) -> bool:
    return any(name in module.operation.attributes for name in (DUMP_VERSION, DUMP_AFTER, DUMP_JOB))


def name_of(module: ir.Module) -> str:
    return str(value_of(module.operation, "sym_name", "main"))


def _read(program: bytes, file_name: str | None) -> ir.Module:
    if program.startswith(bytecode.MAGIC):
        return (bytecode.read_stored if file_name else bytecode.read)(program)
    if not is_hlo_proto(program):
        program = utf8_text_of(program)
        if not is_hlo_text(program):
            return parse_text(with_generic_globals(program), file_name or NO_FILE)
    return read_hlo(program)


def name_entry(module: ir.Module) -> None:
    """Make sure of a `main`. A lone public function will do, whatever it is called."""
    functions = [op for op in module.body.operations if op.operation.name == "func.func"]
    defined = [function for function in functions if len(function.regions[0].blocks)]
    if any(function.name.value == "main" for function in defined):
        return
    public = [f for f in defined if f.sym_visibility is None or f.sym_visibility.value == "public"]
    if len(public) != 1 or "main" in ir.SymbolTable(module.operation):
        raise CompileError("the program has no function @main")
    ir.SymbolTable.set_symbol_name(public[0], "main")
