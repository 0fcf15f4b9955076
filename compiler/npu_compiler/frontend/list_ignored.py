"""Note what a program asks for and does not get, for its reports to list.

    %y = sine %x {_xla_compute_type = "host"}   →   "Computing on host at f.py:3 is ignored: ..."

The module is left as it is. A hint, which can change no value and no place, is not noted.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from npu_compiler.annotations import SIDES
from npu_compiler.frontend.attributes import (
    FRONTEND_ATTRIBUTES,
    attribute,
    call_target_of,
)
from npu_compiler.frontend.blocks import results_of
from npu_compiler.frontend.memory_kinds import MEMORY_KIND, PLACEMENT, SPACES, kinds_of, text_in
from npu_compiler.frontend.rules.precision import meets_its_accuracy
from npu_compiler.job import Job
from npu_compiler.mlir import ir, main_of, stablehlo
from npu_compiler.sources import source_of
from npu_visa.program import Space

# On a kernel's call: the reason for each request that its lowering has already left out.
IGNORED_REQUESTS = "npu.ignored_requests"
_RECORD = "npu.ignored"
_MAX_LINES = 3
_IN_HBM = "only pinned_host leaves HBM"


class _Request(NamedTuple):
    what: str
    instead: str


_IN_L2 = _Request("Placing an intermediate array in l2", "the compiler chooses their memories")


def list_ignored(module: ir.Module, job: Job) -> None:
    job.ignored += ignored_in(module)
    for name in job.options.foreign:
        job.ignored.append(_sentence(_Request(f"The option {name}", "it is XLA's"), []))


def record_ignored(sentences: list[str], module: ir.Module) -> None:
    """The partitioner drops placements, so its result is told what its input asked for."""
    module.operation.attributes[_RECORD] = ir.ArrayAttr.get([*map(ir.StringAttr.get, sentences)])


def ignored_in(module: ir.Module) -> list[str]:
    if isinstance(recorded := attribute(module.operation, _RECORD), ir.ArrayAttr):
        return [each.value for each in recorded if isinstance(each, ir.StringAttr)]
    # Each request has one sentence, however many ops carry it.
    lines: dict[_Request, dict[str, None]] = defaultdict(dict)

    in_l2 = (position for position, kind in kinds_of(module)[1].items() if kind == Space.L2.value)
    honoured = [results_of(main_of(module))[position] for position in in_l2]

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.attributes:
            for request in _requests_of(op):
                if request is _IN_L2 and any(result in honoured for result in op.results):
                    continue
                source = source_of(op)
                lines[request].update({f"{source.file}:{source.line}": None} if source.file else {})
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    lines.update({request: {} for request in _memory_kinds(main_of(module))})
    return [_sentence(request, list(places)) for request, places in lines.items()]


def _sentence(request: _Request, lines: list[str]) -> str:
    where = f" at {', '.join(lines[:_MAX_LINES])}" if lines else ""
    more = f" and {len(lines) - _MAX_LINES} more" if len(lines) > _MAX_LINES else ""
    return f"{request.what}{where}{more} is ignored: {request.instead}."


def _requests_of(op: ir.Operation) -> Iterator[_Request]:
    attributes, name = op.attributes, op.name
    if FRONTEND_ATTRIBUTES in attributes:
        yield from _placements(attributes[FRONTEND_ATTRIBUTES])
    if IGNORED_REQUESTS in attributes and isinstance(
        reasons := attributes[IGNORED_REQUESTS], ir.DictAttr
    ):
        yield from (_Request(each.name, str(text_in(reasons, each.name))) for each in reasons)
    if "result_accuracy" in attributes and not meets_its_accuracy(op):
        asked = stablehlo.ResultAccuracyAttr(attributes["result_accuracy"])
        tolerance = f"atol={asked.atol:g}, rtol={asked.rtol:g}, ulps={asked.ulps}"
        yield _Request(
            f"The result_accuracy ({tolerance}) of {name}",
            "the NPU cannot promise it, and is as accurate as it can be",
        )
    if name == "stablehlo.rng":
        yield _Request("The hidden state of stablehlo.rng", "every run draws the same numbers")
    elif call_target_of(op) == "LayoutConstraint" and not _is_row_major(op):
        yield _Request("The layout constraint", "the compiler lays out intermediate arrays")


def _placements(entries: ir.Attribute) -> Iterator[_Request]:
    if not isinstance(entries, ir.DictAttr):
        return
    if (memory := text_in(entries, PLACEMENT)) == Space.L2.value:
        yield _IN_L2
    elif memory not in (None, *SPACES):
        yield _Request(f"Offloading to {memory} memory", _IN_HBM)
    if (unit := text_in(entries, "_xla_compute_type")) not in (None, "dense"):
        yield _Request(f"compute_on {unit}", "the NPU's cores do the work")
    if (stream := text_in(entries, "_xla_stream_annotation")) is not None:
        yield _Request(f"compute_on stream {stream}", "the NPU has one stream")


def _memory_kinds(main: ir.OpView) -> Iterator[_Request]:
    for role, side in zip(("argument", "result"), SIDES):
        positions: dict[str, list[str]] = defaultdict(list)
        for position, annotation in enumerate(attribute(main, side, ())):
            if (memory := text_in(annotation, MEMORY_KIND)) not in (None, *SPACES):
                positions[str(memory)].append(str(position))
        for memory, found in positions.items():
            which = f"{len(found)} {role}s" if len(found) > 1 else f"{role} {found[0]}"
            yield _Request(f"Offloading {which} to {memory} memory", _IN_HBM)


def _is_row_major(constraint: ir.Operation) -> bool:
    layouts = [list(layout) for layout in attribute(constraint, "result_layouts", ())]
    return all(layout == sorted(layout, reverse=True) for layout in layouts)
