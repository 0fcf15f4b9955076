"""What kernels ask about the TPU as they are traced, answered for the NPU."""

from __future__ import annotations

import dataclasses
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from jax._src.pallas.mosaic import tpu_info

from npu_visa.target import Target

# It asks for the TPU's generation by a function of its own, and is too slow to import for nothing.
_TUNED_SIZES = "jax.experimental.pallas.ops.tpu.ragged_paged_attention.tuned_block_sizes"
_GENERATION = 6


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
    if _TUNED_SIZES in sys.modules:
        _give_generation(sys.modules[_TUNED_SIZES])
    else:
        sys.meta_path.insert(0, _TunedSizesFinder())


def _give_generation(module: Any) -> None:
    stock = module.get_tpu_version
    module.get_tpu_version = lambda: _GENERATION if stock() < 0 else stock()


class _TunedSizesFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _TUNED_SIZES else None
        if spec:
            load = spec.loader.exec_module

            def load_and_mend(module: Any) -> None:
                load(module)
                _give_generation(module)

            spec.loader.exec_module = load_and_mend
        return spec
