"""The attributes of a dump's module: all that a compilation knows, beside the program.

module attributes {npu.version = 1, npu.after = "fuse", npu.job = {name = "main", ...}}
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from npu_compiler.backend.syntax.attributes import Malformed
from npu_compiler.backend.syntax.fields import codec_of
from npu_compiler.backend.syntax.table import VERSION
from npu_compiler.errors import CompileError
from npu_compiler.frontend.load import DUMP_AFTER, DUMP_JOB, DUMP_VERSION
from npu_compiler.job import Job, Signature
from npu_compiler.mlir import UnknownTypeError, ir
from npu_compiler.options import Options, parse_search
from npu_compiler.passes import INPUT, NAMES
from npu_visa import verifier
from npu_visa.errors import TargetError, suggestion, too_new
from npu_visa.program import Program, Role, Source
from npu_visa.target import built_in_targets, load_target, make_target
from npu_visa.target_rules import changed


class _StoredTarget(NamedTuple):
    """A built-in target is given by the keys that differ from it, and any other by every key."""

    name: str
    keys: tuple[tuple[str, int], ...] = ()


def _built_in_keys(name: str) -> dict[str, int]:
    return load_target(name).to_dict() if name in built_in_targets() else {}


class _StoredNeed(NamedTuple):
    macs: int
    op: str
    scope: str = ""
    file: str = ""
    line: int = 0


class _StoredJob(NamedTuple):
    name: str
    target: _StoredTarget
    options: Options = Options()
    signature: Signature = Signature()
    ignored: tuple[str, ...] = ()
    user_passes: tuple[str, ...] = ()
    needs: tuple[_StoredNeed, ...] = ()


def write_header(job: Job, after: str) -> dict[str, str]:
    base, keys = _built_in_keys(job.target.name), job.target.to_dict().items()
    target = _StoredTarget(job.target.name, tuple((k, v) for k, v in keys if v != base.get(k)))
    options = dataclasses.replace(job.options, input_shapes=None, file_name=None)
    needs = tuple(_StoredNeed(macs, *source) for source, macs in job.needs.items())
    lists = tuple(job.ignored), tuple(job.user_passes), needs
    stored = _StoredJob(job.name, target, options, job.signature, *lists)
    text = codec_of(_StoredJob).write(stored, [])
    return {DUMP_VERSION: str(VERSION), DUMP_AFTER: f'"{after}"', DUMP_JOB: text}


def take_header(module: ir.Module) -> tuple[Job, str]:
    """Remove it from a dump. Give the job, and the last pass that ran."""
    attributes = module.operation.attributes

    def take(name: str, hint: type) -> object:
        try:
            if name not in attributes:
                raise Malformed("it is missing")
            value = codec_of(hint).read(attributes[name], iter(()))
        except (Malformed, UnknownTypeError) as error:
            raise _damaged(name, error) from None
        del attributes[name]
        return value

    version = take(DUMP_VERSION, int)
    assert isinstance(version, int)
    if version > VERSION:
        raise CompileError(too_new("the dump", version, VERSION))
    if version < 1:
        raise _damaged(DUMP_VERSION, f"there is no version {version}")
    if (after := str(take(DUMP_AFTER, str))) not in (INPUT, *NAMES[:-1]):
        raise _damaged(DUMP_AFTER, f"no dump follows a pass {after!r}{suggestion(after, NAMES)}")
    stored = take(DUMP_JOB, _StoredJob)
    assert isinstance(stored, _StoredJob)
    return _restored(stored), after


def _restored(stored: _StoredJob) -> Job:
    try:
        name, keys = stored.target
        target = make_target(name, changed(_built_in_keys(name), dict(keys)))
        parse_search(stored.options.search)
    except (CompileError, TargetError) as error:
        raise _damaged(DUMP_JOB, error) from None
    if (stored.options.l2_bytes or 0) < 0:
        raise _damaged(DUMP_JOB, "its l2_bytes cannot be negative")
    arguments, results = stored.signature
    if violation := verifier.first_violation(Program(stored.name, target, [*arguments, *results])):
        raise _damaged(DUMP_JOB, f"{violation.where}: {violation.cause}")
    if {b.role for b in arguments} - {Role.INPUT} or {b.role for b in results} - {Role.OUTPUT}:
        raise _damaged(DUMP_JOB, "its arguments must be inputs, and its results outputs")
    job = Job(target, stored.options, name=stored.name, signature=stored.signature)
    job.ignored += stored.ignored
    job.user_passes += stored.user_passes
    if any(need.macs < 0 for need in stored.needs):
        raise _damaged(DUMP_JOB, "an op cannot need fewer than 0 multiply-accumulates")
    job.needs = {Source(*need[1:]): need.macs for need in stored.needs}
    return job


def _damaged(name: str, cause: object) -> CompileError:
    return CompileError(f"the module's attribute {name}: {cause}")
