"""What a framework needs to load the plugin and create its client."""

from __future__ import annotations

import functools
import json
import os

import libnpu
from libnpu import _driver
from npu_visa.errors import TargetError
from npu_visa.target import Target, default_target, load_target, make_target
from npu_visa.target_keys import KEYS, stored_keys


def named_target() -> Target:
    """The target that NPU_TARGET names."""
    try:
        return load_target(default_target())
    except TargetError as error:
        raise TargetError(f"NPU_TARGET: {error}") from None


def with_named_chips(target: Target) -> Target:
    chips = os.environ.get("NPU_CHIPS", "").strip() or target.chips
    try:
        return load_target(target, {"chips": chips})
    except TargetError as error:
        raise TargetError(f"NPU_CHIPS: {error}") from None


def environment_target() -> Target:
    """The target of whatever names none: NPU_TARGET's, or else that of NPU_DRIVER's chips."""
    if _driver.address() and not os.environ.get("NPU_TARGET", "").strip():
        return device_target()
    return named_target()


@functools.cache
def device_target() -> Target:
    """The target of this process's devices, which is fixed once they exist."""
    wanted = with_named_chips(named_target())
    found = _driver.target_of(_driver.address(), wanted)
    target = with_named_chips(found)
    if target.chips > found.chips:
        raise TargetError(f"NPU_CHIPS is {target.chips}, and NPU_DRIVER has {found.chips}")
    if os.environ.get("NPU_TARGET", "").strip():
        ours, theirs = wanted.to_dict(), found.to_dict()
        for key in KEYS:
            if key != "chips" and ours.get(key) != theirs.get(key):
                raise TargetError(
                    f"NPU_TARGET is {wanted.name}, and NPU_DRIVER's chips are {found.name}, with "
                    f"another {key}; unset one of them"
                )
    return target


def prepare_plugin() -> str:
    """Ready the plugin for a framework to load, and return its path."""
    from jaxlib.mlir.dialects import stablehlo

    from libnpu import _native

    version = stablehlo.get_current_version()
    _native.set_stablehlo_version([int(part) for part in version.split(".")])
    return _native.__file__


def client_options(own_chip: int | None = None) -> dict[str, str | int]:
    """With `own_chip`, each of the other chips is another process's."""
    options = topology_options(device_target())
    return options | {"driver": _driver.address(), "own_chip": -1 if own_chip is None else own_chip}


def topology_options(target: Target) -> dict[str, str | int]:
    return {
        "version": f"libnpu {libnpu.__version__}",
        "target_name": target.name,
        "target": json.dumps([target.name, stored_keys(target)]),
        "driver": "",
        "own_chip": -1,
        **dict.fromkeys(KEYS, _driver.NOT_GIVEN),
        **_driver.keys_of(target),
    }


@functools.cache
def target_of_client(option: str) -> Target:
    """Read back the option `target`, which the plugin hands over with every program."""
    return make_target(*json.loads(option))
