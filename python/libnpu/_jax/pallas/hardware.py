"""What kernels ask about the TPU as they are traced, answered for the NPU."""

from __future__ import annotations

import dataclasses
from typing import Any

from jax._src.pallas.mosaic import tpu_info

from npu_visa.target import Target


def describe(target: Target) -> None:
    """They ask of the default device, which may be the CPU though their arrays are on the NPU."""

    def info() -> Any:
        return dataclasses.replace(
            tpu_info.get_tpu_info_for_chip(tpu_info.ChipVersion.TPU_V6E, 1),
            num_cores=target.cores,
            mxu_column_size=target.matrix.columns,
            vmem_capacity_bytes=target.sram.bytes,
            hbm_capacity_bytes=target.hbm.bytes,
            sparse_core=None,
        )

    for kind in f"NPU {target.name}", "cpu":
        tpu_info.registry.setdefault(kind, info)
