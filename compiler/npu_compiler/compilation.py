"""A program part of the way through the passes. It can be printed at any point, and read back."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from npu_compiler import bytecode
from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.errors import (
    CompileError,
    OpError,
    UnsupportedError,
    diagnosing,
    first_words,
)
from npu_compiler.frontend.check_dump import check_dump
from npu_compiler.frontend.load import is_dump, load, name_of
from npu_compiler.frontend.parse_text import NO_FILE, line_in, utf8_text_of
from npu_compiler.job import Job
from npu_compiler.mlir import UnknownTypeError, ir, is_about_encoding
from npu_compiler.passes import INPUT, NAMES, PASSES, Pass, names_through
from npu_compiler.user_passes import UserPass
from npu_visa import listing, verifier
from npu_visa.errors import AssemblyError
from npu_visa.program import Program
from npu_visa.target_keys import differences

if TYPE_CHECKING:
    from npu_compiler.backend.syntax.reader import Positions


class Compilation:
    """It lives within an MLIR context. What prints or reads the dialect is imported on demand."""

    def __init__(self, source: bytes, job: Job, user_passes: list[UserPass]) -> None:
        self.job, self.after = job, INPUT
        # Set once someone else has had a hand in the program. It is then checked more closely.
        self._positions: Positions | None = None
        # The text that it goes on from, if that is a dump.
        self._dump: bytes | None = None
        module = load(source, job.options)
        self.program: ir.Module | Graph | Program = module
        if is_dump(module):
            self._dump = None if source.startswith(bytecode.MAGIC) else source
            self._resume(module)
        else:
            if job.on_load:
                job.on_load(module)
            job.name = name_of(module)
        self._user_passes = [each for each in user_passes if each.name not in job.user_passes]
        for late in self._user_passes:
            if late.position < len(self.done):
                job.ignored.append(f"The pass {late.name} is ignored: the dump is past its place.")

    @property
    def done(self) -> tuple[str, ...]:
        return names_through(self.after)

    def remaining(self) -> list[Pass | UserPass]:
        steps: list[Pass | UserPass] = []
        waiting = [each for each in self._user_passes if each.name not in self.job.user_passes]
        for position in range(len(self.done), len(PASSES)):
            steps += [each for each in waiting if each.position == position]
            steps.append(PASSES[position])
        return steps

    def run(self, step: Pass | UserPass) -> None:
        with self._blaming_the_edit(step.name):
            if isinstance(step, UserPass):
                self._run_user_pass(step)
                return
            result = step.run(self.program, self.job)
            self.program, self.after = self.program if result is None else result, step.name
            if self._positions and result is not None:
                self.verify()

    def verify(self) -> None:
        if isinstance(self.program, Graph):
            from npu_compiler.backend.syntax.verifier import verify

            verify(self.program, self.job, self.done)
        elif isinstance(self.program, Program):
            verifier.verify(self.program)
        else:
            with diagnosing("the IR is invalid"):
                self.program.operation.verify()

    def text(self) -> str:
        """A dump, or after the last pass a listing."""
        from npu_compiler.backend.syntax.printer import print_graph
        from npu_compiler.header import write_header

        if isinstance(self.program, Program):
            return listing.render(self.program)
        header = write_header(self.job, self.after)
        if isinstance(self.program, Graph):
            return print_graph(self.program, header)
        module = self.program.operation
        for name, value in header.items():
            module.attributes[name] = ir.Attribute.parse(value)
        text = module.get_asm(enable_debug_info=True)
        for name in header:
            del module.attributes[name]
        return text

    def _resume(self, module: ir.Module) -> None:
        from npu_compiler.header import take_header

        stored, self.after = take_header(module)
        _adopt(stored, self.job, self.done)
        with self._blaming_the_edit("reading"):
            self._take(module)

    def _take(self, module: ir.Module) -> None:
        """Go on from a module that may be wrong."""
        from npu_compiler.backend.syntax.reader import Positions, read_graph

        self._positions = Positions()
        if "structure" in self.done:
            self.program = read_graph(module, self._positions)
        else:
            check_dump(module, self.job, self.done)
        self.verify()

    def _run_user_pass(self, step: UserPass) -> None:
        from npu_compiler.backend.syntax.printer import print_graph

        module = self.program
        if isinstance(module, Graph):
            module = ir.Module.parse(print_graph(module, {}))
        step.run(module)
        self.job.user_passes.append(step.name)
        self.job.has_compound_types = True
        try:
            with self._blaming_the_edit("reading"):
                self._take(module)
        except CompileError as error:
            raise CompileError(f"after the pass {step.name}: {error}") from None

    def _line_of(self, op: ir.Operation) -> str:
        file_name = self.job.options.file_name or NO_FILE
        number = line_in(utf8_text_of(self._dump), file_name, op) if self._dump else 0
        return f"line {number}: " if number else ""

    @contextlib.contextmanager
    def _blaming_the_edit(self, activity: str) -> Iterator[None]:
        """The passes count on what those before them promise, which an edit may have broken."""
        try:
            yield
        except OpError as error:
            if isinstance(error.op, ir.Operation):
                raise CompileError(f"{self._line_of(error.op)}{error.op.name}: {error}") from None
            raise self._positions.locate(error) if self._positions else error from None
        except UnsupportedError as error:
            if error.op is not None and (line := self._line_of(error.op)):
                raise UnsupportedError(f"{line}{error}") from None
            raise
        except (
            CompileError,
            AssemblyError,
            UnknownTypeError,
            RecursionError,
            MemoryError,
            OSError,
        ):
            raise
        except Exception as error:
            if not self._positions or is_about_encoding(error):
                raise
            raise CompileError(
                f"{activity} fails on the edited program: {type(error).__name__}: "
                f"{first_words(error)}"
            ) from error


def _adopt(stored: Job, job: Job, done: tuple[str, ...]) -> None:
    """Take up a dump's job, with what has been asked for since, if it is not too late for that."""
    asked, own = job.options, stored.options
    if "number_chips" in done:
        job.target = dataclasses.replace(job.target, chips=stored.target.chips)
    if "structure" in done:
        for key, (value, wanted) in differences(stored.target, job.target).items():
            raise CompileError(
                f"it is lowered for {stored.target.name}, where {key} is {value} and not "
                f"{wanted}; for another target, start from a dump of StableHLO"
            )
    first_readers = {
        "canonicalize_forms": own.fuse and not asked.fuse,
        "tile": bool(asked.pins),
        "simulate_schedules": asked.search > own.search,
    }
    for name, is_asked in first_readers.items():
        if is_asked and name in done:
            earlier = NAMES[NAMES.index(name) - 1]
            raise CompileError(f"that option comes too late; use the dump after {earlier}")
    job.options = dataclasses.replace(
        own,
        fuse=own.fuse and asked.fuse,
        pins=own.pins + asked.pins,
        search=max(own.search, asked.search),
        file_name=asked.file_name,
    )
    job.name, job.signature = stored.name, stored.signature
    job.ignored, job.needs, job.user_passes = stored.ignored, stored.needs, stored.user_passes
