"""What NPU_DUMP asks for: numbered files, in a new numbered folder for each compilation."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from npu_compiler.errors import CompileError
from npu_compiler.mlir import ir
from npu_visa.files import write_whole


class Dump:
    def __init__(self, root: Path, program_name: str) -> None:
        self._numbers = itertools.count()
        with _reporting(root):
            self._folder = _new_folder(root, re.sub(r"[^\w.-]", "_", program_name)[:48])

    def write(self, name: str, text: str) -> None:
        path = self._folder / f"{next(self._numbers):02}-{name}"
        with _reporting(path):
            write_whole(path, text.encode(errors="backslashreplace"))

    def write_module(self, name: str, module: ir.Module) -> None:
        self.write(f"{name}.mlir", module.operation.get_asm(enable_debug_info=True))


def _new_folder(root: Path, name: str) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    number = len(os.listdir(root))
    while True:
        folder = root / f"{number:04}-{name}"
        with contextlib.suppress(FileExistsError):  # Another process took the number.
            folder.mkdir()
            return folder
        number += 1


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(f"NPU_DUMP: cannot write to {path}: {error.strerror}") from None
