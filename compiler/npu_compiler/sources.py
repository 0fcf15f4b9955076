"""Where an op came from, as JAX and torch_xla record it in locations."""

from __future__ import annotations

from collections.abc import Iterator

from npu_compiler import torch_sources
from npu_compiler.mlir import ir
from npu_visa.program import Source

# Marks the name in a call's location as that of a composite, which then names the ops inside.
COMPOSITE_PREFIX = "composite:"


def source_of(op: ir.OpView | ir.Operation) -> Source:
    """The user's op, named scope and line that `op` came from.

    JAX locates an op as `"scope/primitive"(traceback)`, and inlining wraps that in the location of
    the call, as `callsite(op at call)`.
    """
    name, scopes, file, line = _read_location(op.location)
    name = name.removeprefix(COMPOSITE_PREFIX) or op.operation.name.partition(".")[2]
    return Source(name, "/".join(scopes), file, line)


def _read_location(location: ir.Location) -> tuple[str, list[str], str, int]:
    if isinstance(location, ir.CallSiteLoc):
        name, scopes, file, line = _read_location(location.callee)
        call, outer_scopes, call_file, call_line = _read_location(location.caller)
        if call.startswith(COMPOSITE_PREFIX):
            name, scopes = call, []
        elif call:
            outer_scopes.append(call)
        if not file:
            file, line = call_file, call_line
        return name or call, outer_scopes + scopes, file, line
    if isinstance(location, ir.NameLoc):
        child = location.child_loc
        # Newer JAX puts a name such as "add:", the primitive alone, around the usual location.
        if location.name_str.endswith(":") and isinstance(child, ir.NameLoc):
            return _read_location(child)
        if location.name_str.startswith("{") and (
            exported := torch_sources.read_exported(location.name_str)
        ):
            return exported
        *scopes, name = location.name_str.split("/")
        if torch_sources.is_op(name):
            return torch_sources.read_traced(name, scopes, _frames(child))
        return name.removesuffix(":"), scopes, *_position(child)
    if isinstance(location, ir.FusedLoc) and location.locations:
        name, scopes, _, _ = _read_location(location.locations[0])
        return name, scopes, *_position(location)
    return "", [], *_position(location)


def _frames(traceback: ir.Location) -> Iterator[tuple[str, int]]:
    """The file and line of each frame, innermost first."""
    yield _position(traceback)
    while isinstance(traceback, ir.CallSiteLoc):
        traceback = traceback.caller
        yield _position(traceback)


def _position(location: ir.Location) -> tuple[str, int]:
    """The file and line of the innermost frame."""
    while isinstance(location, ir.CallSiteLoc | ir.NameLoc):
        location = location.child_loc if isinstance(location, ir.NameLoc) else location.callee
    if isinstance(location, ir.FileLineColLoc):
        return location.filename, location.start_line
    if isinstance(location, ir.FusedLoc):
        return next((found for found in map(_position, location.locations) if found[0]), ("", 0))
    return "", 0
