"""Record `main`'s arguments and results as the user sees them, with their layouts and aliases."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from npu_compiler.annotations import (
    ALIASED_RESULT,
    ARG_ATTRS,
    DONOR,
    annotations_of,
    drop_annotations,
)
from npu_compiler.errors import CompileError, UnsupportedError
from npu_compiler.frontend.attributes import attribute
from npu_compiler.frontend.blocks import arguments_of, is_dynamic, leaf_types, results_of
from npu_compiler.frontend.check_attributes import ALIASES
from npu_compiler.frontend.layouts import layouts_of, parse_layout
from npu_compiler.frontend.memory_kinds import SPACES, MemoryKinds, kinds_of
from npu_compiler.job import Job, Signature
from npu_compiler.mlir import dtype_of, ir, main_of
from npu_visa.program import Buffer, Role, Space


def read_signature(module: ir.Module, job: Job) -> None:
    main = main_of(module)
    layouts = layouts_of(module)
    arguments = _buffers(arguments_of(main), layouts.arguments, "arg", Role.INPUT, job)
    results = _buffers(results_of(main), layouts.results, "out", Role.OUTPUT, job)
    # Annotations count arguments before tuples are flattened.
    if len(arguments) == len(arguments_of(main)):
        _place([arguments, results], kinds_of(module), job)
        for donor, result in _donations(module, main):
            if donor not in range(len(arguments)):
                raise CompileError(f"the program donates argument {donor}, which it does not have")
            arguments[donor] = dataclasses.replace(arguments[donor], donated=True)
            if result is None:  # `alias_donated` finds it one.
                continue
            if result not in range(len(results)) or results[result].bytes != arguments[donor].bytes:
                raise CompileError(f"argument {donor} cannot give its memory to result {result}")
            if results[result].space is arguments[donor].space:
                results[result] = dataclasses.replace(results[result], alias=arguments[donor].name)
    drop_annotations(main)
    _check_l2([*arguments, *results], job)
    job.signature = Signature(tuple(arguments), tuple(results))


def _place(sides: list[list[Buffer]], kinds: MemoryKinds, job: Job) -> None:
    lacks_l2 = False
    for buffers, marked in zip(sides, kinds):
        for position, kind in marked.items():
            if SPACES[kind] is Space.L2 and not job.target.l2.bytes:
                lacks_l2 = True
            else:
                buffers[position] = dataclasses.replace(buffers[position], space=SPACES[kind])
    if lacks_l2:
        job.ignored.append(f"The memory kind l2 is ignored: {job.target.name} has no L2.")


def _check_l2(buffers: list[Buffer], job: Job) -> None:
    size = sum(buffer.bytes for buffer in buffers if buffer.space is Space.L2 and not buffer.alias)
    if size > job.target.l2.bytes:
        raise CompileError(
            f"the arguments and results of the memory kind l2 take {size} bytes, and l2.bytes of "
            f"{job.target.name} is {job.target.l2.bytes}"
        )


def _buffers(
    values: list[ir.Value], layouts: list[str], prefix: str, role: Role, job: Job
) -> list[Buffer]:
    buffers: list[Buffer] = []
    leaves = (leaf for value in values for leaf in leaf_types(value.type))
    for leaf, text in zip(leaves, layouts, strict=True):
        what = f"{role.value} {len(buffers)}"
        if is_dynamic(leaf):
            raise CompileError(f"{what} has the dynamic shape {leaf}, which is not supported")
        shape = tuple(leaf.shape) if isinstance(leaf, ir.ShapedType) else (0,)
        order, rest = parse_layout(text, leaf, what)
        # A framework checks that it got what it asked for. A file's program can do without.
        if rest and not job.options.file_name:
            raise UnsupportedError(
                f"{what} has the tiled layout {text}; on the NPU a layout is only an order of axes"
            )
        if rest:
            job.ignored.append(f"The {rest} of a layout is ignored: arrays are dense, and in HBM.")
        buffers.append(Buffer(f"{prefix}{len(buffers)}", role, dtype_of(leaf), shape, layout=order))
    return buffers


def _donations(module: ir.Module, main: ir.OpView) -> Iterator[tuple[int, int | None]]:
    """Each donated argument, with the result that the program asks it to become, if any."""
    for argument, annotation in enumerate(annotations_of(main, ARG_ATTRS)):
        if ALIASED_RESULT in annotation:
            yield argument, annotation[ALIASED_RESULT].value
        elif DONOR in annotation and annotation[DONOR].value:
            yield argument, None
    # A program that came from HLO says it this way.
    for entry in attribute(module.operation, ALIASES, ()):
        yield entry["alias"]["parameter_number"].value, next(iter(entry["output_index"]), 0)
