"""Kernels for the NPU, written in Pallas, and tools for writing more."""

from libnpu.kernels._flash_attention import flash_attention
from libnpu.kernels._grouped_matmul import grouped_matmul
from libnpu.kernels._paged_attention import paged_attention
from libnpu.kernels._register import register
from libnpu.kernels._rms_norm import rms_norm
from libnpu.kernels._tune import tune
from libnpu.kernels._visa import from_visa

__all__ = [
    "flash_attention",
    "from_visa",
    "grouped_matmul",
    "paged_attention",
    "register",
    "rms_norm",
    "tune",
]
