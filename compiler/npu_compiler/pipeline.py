"""The ways into the compiler: all the passes, or some of them."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Sequence

from npu_compiler import cache, mlir
from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.simulate_schedules import simulate_schedules
from npu_compiler.bodies import all_bodies
from npu_compiler.compilation import Compilation
from npu_compiler.dump import Dump
from npu_compiler.errors import CompileError, not_utf8
from npu_compiler.frontend.load import is_dump, load
from npu_compiler.frontend.read_signature import read_signature
from npu_compiler.job import Job, Simulator, Timing
from npu_compiler.mlir import ir
from npu_compiler.options import Options
from npu_compiler.partition import partitions_of, split
from npu_compiler.passes import PASSES, Pass
from npu_compiler.user_passes import UserPass, all_user_passes
from npu_visa import binary, finalizer, listing
from npu_visa.errors import suggestion
from npu_visa.program import Program
from npu_visa.target import Target


def compile(
    module: str | bytes | memoryview | ir.Module,
    target: Target,
    options: Options | None = None,
    on_load: Callable[[ir.Module], object] | None = None,
    simulator: Simulator | None = None,
) -> bytes:
    """Compile StableHLO, HLO or a dump, in any form that `frontend.load` reads, to a binary."""
    if isinstance(module, ir.Module):
        module = mlir.bytecode_of(module)
    program = module.encode() if isinstance(module, str) else module
    job = _job(target, options or Options(), simulator)
    job.on_load = on_load
    dump_folder, user_passes = os.environ.get("NPU_DUMP"), all_user_passes()
    store = cache.from_environment() if may_be_cached() else None
    if store is None:
        return _compile(program, job, user_passes, dump_folder)
    bodies, key = all_bodies(), cache.key_of(program, target, job.options)
    compiled = store.get(key)
    if compiled is None:
        compiled = _compile(program, job, [], None)
        if all_bodies() == bodies:  # Another thread may have changed one since the key was made.
            store.put(key, compiled)
    elif on_load:
        with _compiling(program):
            on_load(load(bytes(program), job.options))
    return compiled


def may_be_cached() -> bool:
    """Whoever asks for dumps wants the passes to run, and no key tells what a user's pass does."""
    return not (os.environ.get("NPU_DUMP") or all_user_passes())


def _job(target: Target, options: Options, simulator: Simulator | None) -> Job:
    def time(graph: Graph) -> Timing | None:
        from npu_compiler.backend.syntax.printer import print_graph
        from npu_compiler.header import write_header

        assert simulator is not None
        dump = print_graph(graph, write_header(job, simulate_schedules.__name__))
        return simulator(_compile(dump.encode(), Job(job.target), all_user_passes(), None))

    job = Job(target, options, time=time if simulator else None)
    return job


def optimize(
    program: bytes,
    target: Target,
    options: Options,
    names: Sequence[str],
    simulator: Simulator | None = None,
) -> str:
    """Run the passes named, and those on the way that they cannot do without. Give the IR."""
    known = {each.name: each for each in all_passes()}
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or "; `npu opt --list` names them"
            raise CompileError(f"there is no pass {name!r}{hint}")
    with _compiling(program):
        compilation = Compilation(program, _job(target, options, simulator), all_user_passes())
        for name in names:
            for step in _steps_to(known[name], compilation):
                compilation.run(step)
        return compilation.text()


def _steps_to(wanted: Pass | UserPass, compilation: Compilation) -> list[Pass | UserPass]:
    remaining = compilation.remaining()
    if wanted in remaining:
        before = remaining[: remaining.index(wanted)]
        return [*(s for s in before if isinstance(s, UserPass) or not s.is_optional), wanted]
    if isinstance(wanted, Pass) and wanted.is_repeatable and wanted.name == compilation.after:
        return [wanted]
    raise CompileError(
        f"it is too late for {wanted.name}, since the program has been through "
        f"{compilation.after}; `npu opt --list` gives the order"
    )


def all_passes() -> list[Pass | UserPass]:
    """In the order that they run."""
    steps: list[Pass | UserPass] = [*PASSES]
    for each in reversed(all_user_passes()):
        steps.insert(each.position, each)
    return steps


def target_of_dump(program: bytes, options: Options) -> Target | None:
    """The one that it was written for, or None if it is no dump."""
    from npu_compiler.header import take_header

    with _compiling(program):
        module = load(program, options)
        return take_header(module)[0].target if is_dump(module) else None


def partitioned(program: bytes, count: int, framework_options: bytes) -> bytes:
    """What each of `count` chips runs, for a framework that needs the shardings that XLA chose."""
    with _compiling(program):
        module = load(program, Options())
        if partitions_of(module, count) > 1:
            module = split(module, count, framework_options)
        return mlir.bytecode_of(module)


def without_code(program: bytes, target: Target) -> bytes:
    """A binary that has the program's arguments and results, and does nothing."""
    job = Job(target)
    with _compiling(program):
        read_signature(load(program, job.options), job)
    return binary.encode(
        Program(job.name, target, [*job.signature.arguments, *job.signature.results])
    )


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Passes make many objects and little garbage, so collecting it would only slow them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _compiling(program: bytes | memoryview) -> Iterator[None]:
    """Enter a context. Any pass may meet these faults, as it first reads a type or a location."""
    try:
        with mlir.context(len(program)):
            yield
    except mlir.UnknownTypeError as error:
        raise CompileError(str(error)) from None
    except RecursionError as error:
        raise CompileError("the program nests too deeply to compile") from error
    except (RuntimeError, UnicodeDecodeError) as error:
        if not mlir.is_about_encoding(error):
            raise
        raise not_utf8() from None


@_collector_paused()
def _compile(
    program: bytes | memoryview, job: Job, user_passes: list[UserPass], dump_folder: str | None
) -> bytes:
    with _compiling(program):
        compilation = Compilation(bytes(program), job, user_passes)
        dump = Dump(dump_folder, job.name)
        dump.write(f"{compilation.after}.mlir", compilation.text)
        for step in compilation.remaining():
            compilation.run(step)
            is_listing = isinstance(compilation.program, Program)
            dump.write("virtual.visa" if is_listing else f"{step.name}.mlir", compilation.text)
    assert isinstance(compilation.program, Program)
    final = finalizer.finalize(compilation.program, job.target)
    dump.write("final.visa", lambda: listing.render(final))
    return binary.encode(final)
