"""`npu profile --save`: each launch as a binary and an .npz file, which `npu run` replays."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from libnpu import _native, _text
from libnpu._buffers import array_of, inputs_of
from libnpu._outputs import Output
from libnpu.cli import _arrays
from npu_visa.binary import decode_signature


@contextlib.contextmanager
def saving(folder: Path) -> Iterator[None]:
    """Keep the launches that are made inside the block. plugin/spool.h describes the raw files."""
    if folder.is_file():
        raise ValueError(f"--save needs a new or empty folder, and {folder} is a file")
    if folder.exists() and (entry := next(folder.iterdir(), None)):
        raise ValueError(f"--save needs a new or empty folder, and {folder} has {entry.name} in it")
    folder.mkdir(parents=True, exist_ok=True)
    # The path is absolute, since the script may change the working folder.
    spool = Path(tempfile.mkdtemp(prefix=".spool-", dir=folder.resolve()))
    _native.spool_launches_to(os.fsencode(spool))
    try:
        yield
    finally:
        _native.spool_launches_to(b"")
        numbers = sorted(int(path.stem) for path in spool.glob("*.inputs"))
        try:
            for number in numbers:
                _pack(spool / str(number), f"{number:0{max(len(str(numbers[-1])), 4)}}")
        finally:
            shutil.rmtree(spool)
        launches = _text.counted(len(numbers), "launch", "launches")
        print(_text.printable(f"npu: saved {launches} in {folder}"), file=sys.stderr)


def _pack(raw: Path, number: str) -> None:
    binary, inputs, host = (raw.with_suffix(suffix) for suffix in (".npu", ".inputs", ".host"))
    program = decode_signature(binary.read_bytes())
    name = re.sub(r"[^\w-]", "_", program.name, flags=re.ASCII)[:64]
    stem = raw.parent.parent / f"{number}-{name}"
    chips = range(program.target.chips)
    with inputs.open("rb") as file:
        arrays = [array_of([file.read(b.bytes) for _ in chips], b) for b in inputs_of(program)]
    replies = host.read_bytes() if host.exists() else None
    _arrays.write(Output(stem.with_suffix(".npz")), arrays, replies)
    binary.rename(stem.with_suffix(".npu"))
    inputs.unlink()
