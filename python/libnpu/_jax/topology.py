"""Devices that can be compiled for and run nothing, from `topologies.get_topology_desc`."""

from __future__ import annotations

from typing import Any

from jax._src import xla_bridge

from libnpu import _client
from npu_visa.target import load_target


def register(platform: str) -> None:
    stock = xla_bridge._topology_factories[platform]

    def make_topology(name: str = "", **keys: Any) -> Any:
        """The name is a target's, and the keys, such as `chips`, change it."""
        target = load_target(name or _client.device_target(), keys)
        return stock(target.name, **_client.topology_options(target))

    xla_bridge._topology_factories[platform] = make_topology
