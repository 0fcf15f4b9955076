"""Makes the frameworks' device a chip that the command line chose."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from npu_visa.target import Target


@contextlib.contextmanager
def chosen(target: Target, **more: str) -> Iterator[None]:
    # The plugin reads its target from the environment, which has no room for overrides.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{target.name.replace(os.sep, '_')}.toml")
        path.write_text(target.to_toml(), encoding="utf-8")
        chip = {"NPU_TARGET": str(path), "JAX_PLATFORMS": "npu,cpu", "PJRT_DEVICE": "NPU"}
        with mock.patch.dict(os.environ, chip | more):
            yield
