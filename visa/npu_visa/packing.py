"""Between an array's bytes on the host, where every element has its own, and its bytes in HBM."""

from __future__ import annotations

from npu_visa.dtypes import DType


def pack(data: bytes, dtype: DType) -> bytes:
    if not dtype.is_packed:
        return data
    import numpy as np  # Deferred, as in `DType.numpy`.

    halves = np.frombuffer(data + bytes(len(data) % 2), np.uint8)
    return bytes((halves[::2] & 0xF | halves[1::2] << 4).tobytes())


def unpack(data: bytes, dtype: DType, count: int) -> bytes:
    if not dtype.is_packed:
        return data
    import numpy as np

    pairs = np.frombuffer(data, np.uint8)
    return np.stack([pairs & 0xF, pairs >> 4], -1).tobytes()[:count]
