"""What a sweep measures, and how a worker measures it at one point."""

from __future__ import annotations

import functools
import hashlib
import json
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import libnpu
from libnpu import _native, _runtime, _text
from libnpu._buffers import inputs_of
from libnpu._report.report import Report
from libnpu.cli import _arrays
from libnpu.cli._recipe import Recipe
from libnpu.cli._sweep.points import EACH, FIGURES, INFEASIBLE, OK, Outcome, Point, failure
from npu_visa.binary import decode_signature
from npu_visa.target import Target, load_target, make_target

ANY_COUNT = 0


class Subject(NamedTuple):
    recipe: Recipe
    inputs: Sequence[tuple[str | None, np.ndarray | None]]


class Workload(NamedTuple):
    name: str
    # How many times it counts.
    weight: float
    # By the number of chips, or one for ANY_COUNT. A string says why there is none.
    subjects: Mapping[int, Subject | str]


@dataclass(frozen=True)
class Study:
    """All that a worker needs, since it may see none of this machine's files."""

    workloads: Sequence[Workload]
    target: Target
    launch_options: Mapping[str, Any]

    @functools.cached_property
    def encoded(self) -> bytes:
        """As JSON, which a worker can read without unpickling anything."""
        workloads = [
            [name, weight, [[count, _plain(subject)] for count, subject in subjects.items()]]
            for name, weight, subjects in self.workloads
        ]
        target = self.target.name, self.target.to_dict()
        return json.dumps([workloads, target, self.launch_options]).encode()

    @staticmethod
    def decode(encoded: bytes) -> Study:
        workloads, target, launch_options = json.loads(encoded)
        restored = [
            Workload(name, weight, {count: _restored(subject) for count, subject in subjects})
            for name, weight, subjects in workloads
        ]
        return Study(restored, make_target(*target), launch_options)

    @property
    def digest(self) -> str:
        """Of everything but the point that decides an outcome."""
        return hashlib.sha256(libnpu.__version__.encode() + self.encoded).hexdigest()


def evaluate(study: bytes, point: Point) -> Outcome:
    """Compile for the point, and count the cycles. This is what workers run."""
    try:
        return _measure(Study.decode(study), point)
    except (ValueError, _native.SimulatorError) as error:
        return Outcome(INFEASIBLE, str(error))
    except Exception as error:
        return failure(error)


def _measure(study: Study, point: Point) -> Outcome:
    target, reports = load_target(study.target, point), []
    for workload in study.workloads:
        try:
            reports.append(_report(workload, target, "chips" in point, study.launch_options))
        except (ValueError, _native.SimulatorError) as error:
            prefix = f"{workload.name}: " if len(study.workloads) > 1 else ""
            return Outcome(INFEASIBLE, f"{prefix}{error}")
    return Outcome(OK, figures=_combined(reports, [each.weight for each in study.workloads]))


def _report(
    workload: Workload, target: Target, varies_chips: bool, launch_options: Mapping[str, Any]
) -> Report:
    subject = workload.subjects.get(ANY_COUNT) or workload.subjects[target.chips]
    if isinstance(subject, str):
        raise ValueError(subject)
    binary = subject.recipe.build(target)
    program = decode_signature(binary)
    if varies_chips and program.target.chips != target.chips:
        own = _text.counted(program.target.chips, "chip")
        advice = "script.py:function can give one for each count"
        raise ValueError(f"the program is sharded for {own}; {advice}")
    inputs = _arrays.arrange(subject.inputs, [buffer.name for buffer in inputs_of(program)])
    report = _runtime.run(binary, inputs, timing_only=True, **launch_options).report
    if report.hbm_peak_bytes > target.hbm.bytes:
        needed, available = _text.size(report.hbm_peak_bytes), _text.size(target.hbm.bytes)
        raise ValueError(f"it needs {needed} of HBM, and the chip has {available}")
    return report


def _combined(reports: Sequence[Report], weights: Sequence[float]) -> dict[str, Any]:
    """As if each program ran as many times as its weight."""
    figures: dict[str, Any] = {}
    for name in (name for name in FIGURES if name != "limited_by"):
        values = [getattr(report, name) for report in reports]
        total = max(values) if "peak" in name else sum(v * w for v, w in zip(values, weights))
        figures[name] = round(total) if isinstance(values[0], int) else total
    limits: dict[str, float] = defaultdict(float)
    for report, weight in zip(reports, weights):
        for limit, cycles in report.cycles_by_limit.items():
            limits[limit] += weight * cycles
    return figures | {
        "limited_by": max(limits, key=limits.__getitem__, default=""),
        "estimated_watts": figures["estimated_joules"] / (figures["seconds"] or 1),
        "estimated_area_mm2": reports[0].estimated_area_mm2,
        EACH: [report.cycles for report in reports],
    }


def _plain(subject: Subject | str) -> Any:
    if isinstance(subject, str):
        return subject
    path, text, *options = subject.recipe
    inputs = [
        [name, None if array is None else b64encode(_arrays.to_npy(array)).decode()]
        for name, array in subject.inputs
    ]
    return [path, b64encode(text).decode(), options, inputs]


def _restored(plain: Any) -> Subject | str:
    if isinstance(plain, str):
        return plain
    path, text, (fuse, shapes, pins, *rest), inputs = plain
    return Subject(
        Recipe(path, b64decode(text), fuse, tuple(map(tuple, shapes)), tuple(pins), *rest),
        [(name, data and _arrays.from_npy(b64decode(data))) for name, data in inputs],
    )
