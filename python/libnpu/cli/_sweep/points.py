"""The points of a sweep, and what becomes of one."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import libnpu
from libnpu import _text
from libnpu.cli._programs import Recipe
from npu_visa.target import Target, load_target, parse_setting

_MOST_POINTS = 100_000
_FOR_ANY_COUNT = "script.py:function can give one for each count"

# The report's figures that a sweep keeps.
FIGURES = (
    *("cycles", "seconds", "limited_by", "estimated_joules", "macs", "padded_macs"),
    *("hbm_bytes", "hbm_least_bytes", "sram_peak_bytes", "hbm_peak_bytes"),
    "exposed_communication_cycles",
)
# A point is infeasible if the program cannot run on it, and has failed if that is not known.
OK, INFEASIBLE, FAILED = "ok", "infeasible", "failed"

Point = dict[str, int]


class Outcome(NamedTuple):
    status: str
    reason: str = ""
    figures: Mapping[str, Any] = {}


class Subject(NamedTuple):
    recipe: Recipe
    inputs: Sequence[tuple[str | None, Any]]


@dataclass(frozen=True)
class Study:
    """All that a worker needs, since it may see none of this machine's files."""

    # One for all points, or one for each number of chips. A string says why there is none.
    subjects: Subject | Mapping[int, Subject | str]
    target: Target
    launch_options: Mapping[str, Any]

    def name_of(self, point: Point) -> str:
        """A digest of everything that decides a point's outcome."""
        return hashlib.sha256(repr((self._digest, sorted(point.items()))).encode()).hexdigest()

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(pickle.dumps(self.subjects))
        digest.update(repr((libnpu.__version__, self.target, self.launch_options)).encode())
        return digest.hexdigest()


def parse_axes(settings: Sequence[str]) -> dict[str, list[int]]:
    """Each key's values, from `KEY=A,B,C`. One that is out of range makes an infeasible point."""
    axes: dict[str, list[int]] = {}
    for setting in settings:
        key, _, values = setting.partition("=")
        parsed = [parse_setting(key, value) for value in values.split(",") if value.strip()]
        if not parsed:
            raise ValueError(f"--vary is written KEY=A,B,C, not {setting!r}")
        name = parsed[0][0]
        axes[name] = list(dict.fromkeys([*axes.get(name, []), *(value for _, value in parsed)]))
    if (count := math.prod(map(len, axes.values()))) > _MOST_POINTS:
        raise ValueError(f"that is {count:,} points, and a sweep has at most {_MOST_POINTS:,}")
    return axes


def grid(axes: Mapping[str, Sequence[int]]) -> list[Point]:
    return [dict(zip(axes, values)) for values in itertools.product(*axes.values())]


def evaluate(study: Study, point: Point) -> Outcome:
    """Compile for the point, and count the cycles. This is what workers run."""
    from libnpu import _native, _runtime
    from libnpu.cli import _arrays
    from npu_visa.binary import decode_signature
    from npu_visa.program import Role

    try:
        target = load_target(study.target, point)
        subjects = study.subjects
        subject = subjects if isinstance(subjects, Subject) else subjects[target.chips]
        if isinstance(subject, str):
            return Outcome(INFEASIBLE, subject)
        binary = subject.recipe.build(target)
        program = decode_signature(binary)
        if "chips" in point and program.target.chips != target.chips:
            own = _text.counted(program.target.chips, "chip")
            return Outcome(INFEASIBLE, f"the program is sharded for {own}; {_FOR_ANY_COUNT}")
        names = [each.name for each in program.buffers if each.role is Role.INPUT]
        inputs = _arrays.arrange(subject.inputs, names)
        report = _runtime.run(binary, inputs, timing_only=True, **study.launch_options).report
    except (ValueError, _native.SimulatorError) as error:
        return Outcome(INFEASIBLE, str(error))
    except Exception as error:
        return failure(error)
    if report.hbm_peak_bytes > target.hbm.bytes:
        needed, available = _text.size(report.hbm_peak_bytes), _text.size(target.hbm.bytes)
        return Outcome(INFEASIBLE, f"it needs {needed} of HBM, and the chip has {available}")
    return Outcome(OK, figures={name: getattr(report, name) for name in FIGURES})


def failure(error: BaseException) -> Outcome:
    return Outcome(FAILED, f"{type(error).__name__}: {error}")
