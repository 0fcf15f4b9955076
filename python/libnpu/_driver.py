"""The driver that NPU_DRIVER names, and the chips behind it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from npu_visa.target import Target, make_target

if TYPE_CHECKING:
    from libnpu import _native

NOT_GIVEN = -1


def address() -> str:
    """It is "" for the simulator."""
    return os.environ.get("NPU_DRIVER", "").strip()


def keys_of(target: Target) -> dict[str, int]:
    return {key: int(value) for key, value in target.to_dict().items()}


def open_system(address: str, wanted: Target) -> _native.System:
    from libnpu import _native

    return _native.System(os.fsencode(address), wanted.name, keys_of(wanted))


def target_of(address: str, wanted: Target) -> Target:
    """That of the driver's chips. Only a simulator takes notice of what is wanted."""
    if not address:
        return wanted
    system = open_system(address, wanted)
    given = {key: value for key, value in system.keys.items() if value != NOT_GIVEN}
    return make_target(system.target_name, given)
