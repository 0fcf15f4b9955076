"""Which devices an HLO module runs on. XLA's conversion loses that, so it is read from the text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from npu_compiler.frontend.device_counts import PARTITIONED, PARTITIONS, REPLICAS, set_count
from npu_compiler.frontend.shardings import add_mesh
from npu_compiler.mlir import ir

MESH_GROUPS = re.compile(
    r"replica_groups=mesh\[(?P<mesh>[^\]]*)\]"
    r"(?:, device_ids=\((?:\[(?P<iota>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?|(?P<ids>[\d,]+))\))?"
    r" \{(?P<axes>[^}]*)\}"
)
_SHARDING = re.compile(r"\bsharding=\{|xla\.sdy\.")
_SHARDY_MESH = re.compile(r"\{mesh\[([^\]]+)\]")
# The extents of a mesh or of a sharding's tiles, or the shape of a table of groups.
_GRID = re.compile(r"(?:devices=|replica_groups=|mesh<?)\[([^\]]*)\]")
_DEVICE_LIST = re.compile(r"(?:replica_groups|source_target_pairs)=\{([\d{}, ]*)\}")


def count_devices(module: ir.Module, text: str) -> None:
    """Only some text states the counts. Otherwise they are what the shardings and groups span."""
    header = text.partition("\n")[0]
    replicas, partitions = (
        int(found[1]) if (found := re.search(rf" {key}=(\d+)", header)) else 1
        for key in ("replica_count", "num_partitions")
    )
    is_sharded = bool(_SHARDING.search(text))
    if replicas == partitions == 1:
        spanned = max(_device_counts(text), default=1)
        if is_sharded or "channel_id=" in text:
            partitions = spanned
        else:
            replicas = spanned
    set_count(module, REPLICAS, replicas)
    set_count(module, PARTITIONS, partitions)
    # The partitioner renames the entry, and leaves the shardings on its parameters.
    if not is_sharded or re.search(r"is_scheduled=true|\nENTRY \S*_spmd", text):
        module.operation.attributes[PARTITIONED] = ir.UnitAttr.get()
    elif (found := _SHARDY_MESH.search(text)) and "xla.sdy.meshes" not in header:
        # GSPMD never finishes on such shardings. A mesh op has Shardy take them instead.
        mesh = ir.Attribute.parse("#sdy.mesh<[{}]>".format(found[1].replace("'", '"')))
        add_mesh(module, "npu.mesh", mesh)


def _device_counts(text: str) -> Iterator[int]:
    for grid in _GRID.findall(text):
        yield math.prod(map(int, re.findall(r"(?:^|[,=])(\d+)", grid)))
    for listed in _DEVICE_LIST.findall(text):
        yield from (device + 1 for device in _numbers(listed))


def listed_groups(groups: re.Match[str]) -> str:
    """Groups along some axes of a mesh, as lists. The conversion would drop the devices' order."""
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", groups["mesh"])}
    positions = np.arange(math.prod(sizes.values()))
    devices = np.array(_numbers(groups["ids"])) if groups["ids"] else positions
    if groups["order"]:
        devices = devices.reshape(_numbers(groups["iota"])).transpose(_numbers(groups["order"]))
    firsts, offsets = positions, np.zeros(1, int)
    # In 'a':(2)4, a part of the axis of size 4 follows parts whose sizes multiply to 2.
    for name, before, part in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", groups["axes"]):
        size = int(part or sizes[name])
        stride = math.prod([*sizes.values()][[*sizes].index(name) :]) // (int(before or 1) * size)
        firsts = firsts[firsts // stride % size == 0]
        offsets = (offsets[:, None] + stride * np.arange(size)).ravel()
    table = str(devices.ravel()[firsts[:, None] + offsets].tolist())
    return "replica_groups=" + table.replace("[", "{").replace("]", "}")


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))
