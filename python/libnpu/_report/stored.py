"""A report as a JSON file.

Every release opens the files of those before it. So a field that is added to a report needs a
default, and a key that is removed or changes its meaning needs a new version and a migration.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from libnpu._report import plain
from libnpu._report.appendix import Appendix
from libnpu._report.figures import Figures, appendix_of
from npu_visa.errors import too_new
from npu_visa.target import KEYS, Target, make_target

_Report = TypeVar("_Report", bound=Figures)

_FORMAT = "libnpu-report"
_VERSION = 1
# The report's properties, which its file gives too.
_DERIVED = (
    *("seconds", "launches", "hbm_bytes", "l2_bytes", "limited_by", "cycles_by_limit"),
    "compute_cycles",
    *("estimated_joules", "estimated_watts", "estimated_area_mm2", "estimated_area_mm2_by_part"),
    *("excess_cycles", "hbm_intermediate_bytes", "hbm_repeated_bytes"),
    *("transfer_cycles", "free_host_bytes"),
)


def to_json(report: Figures) -> str:
    return plain.dump(
        {"format": _FORMAT, "version": _VERSION}
        | {name: getattr(report, name) for name in _DERIVED}
        | plain.public_fields(report)
        | {
            "target": {"name": report.target.name, "keys": report.target.to_dict()},
            "kernels": [
                vars(row) | {"limited_by": row.limited_by, "lost_to": row.lost_to}
                for row in report.kernels
            ],
        }
        | plain.public_fields(appendix_of(report))
    )


def from_json(kind: type[_Report], text: str | bytes) -> _Report:
    try:
        # An editor may have added a byte order mark, which `loads` takes only in bytes.
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a report, since it is not JSON: {error}") from None
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise ValueError(f"not a report: its 'format' is not {_FORMAT!r}")
    version = data.get("version")
    if type(version) is int and version > _VERSION:
        raise ValueError(too_new("the report", version, _VERSION))
    try:
        if plain.restore(int, version, "version") < 1:
            raise ValueError(f"'version' is {version}")
        appendix = plain.restore(Appendix, data)
        return plain.restore(kind, data, target=_target_of(data), _appendix=appendix)
    except ValueError as error:
        raise ValueError(f"the report is damaged: {error}") from None


def _target_of(data: Mapping[str, Any]) -> Target:
    target = data.get("target")
    if not isinstance(target, dict) or not isinstance(keys := target.get("keys"), dict):
        raise ValueError("it has no target")
    # A later release may have more keys. The figures are already counted, and need none of them.
    known = {key: value for key, value in keys.items() if key in KEYS}
    return make_target(plain.restore(str, target.get("name"), "name"), known)
