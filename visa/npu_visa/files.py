"""Files that appear whole or not at all, though the process is killed or the disk is full."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

_DRAFT = ".npu-{}.partial"
_RANDOM_BYTES = 8
# A draft that nothing has written for this long was left by a process that was killed.
_STALE_SECONDS = 24 * 60 * 60


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty draft beside `path`, which takes its place and mode unless the block raises."""
    _remove_stale_drafts(path.parent)
    draft = path.with_name(_DRAFT.format(os.urandom(_RANDOM_BYTES).hex()))
    draft.touch(exist_ok=False)
    try:
        yield draft
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@functools.lru_cache(maxsize=64)  # Once is enough for a folder, which may be large.
def _remove_stale_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 2 * _RANDOM_BYTES)):
        with contextlib.suppress(OSError):  # It is another user's, or has just gone.
            if time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                draft.unlink()
