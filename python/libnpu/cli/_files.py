"""Outputs that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(*outputs: str | None, inputs: Iterable[str] = ()) -> Iterator[list[Path | None]]:
    """A file to write for each output that is asked for. They take their places on success.

    They are made on entry, so that a wrong path is found before the work is done.
    """
    taken = {os.path.realpath(path): "an input" for path in inputs}
    for output in outputs:
        if output == "":
            raise ValueError("an output's file name is empty")
        if output and not is_stream(output):
            if use := taken.get(os.path.realpath(output)):
                raise ValueError(f"{output} is already {use}; choose another name")
            taken[os.path.realpath(output)] = "an output"
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(_stand_in(output)) if output else None for output in outputs]


def check_writable(*outputs: str, inputs: Iterable[str] = ()) -> None:
    """For work so long that it may be killed, which would leave `staged` files behind."""
    with contextlib.suppress(_Rehearsal), staged(*outputs, inputs=inputs):
        raise _Rehearsal


class _Rehearsal(Exception):
    pass


def write(output: str, data: bytes, inputs: Iterable[str] = ()) -> None:
    with staged(output, inputs=inputs) as (path,):
        assert path is not None
        path.write_bytes(data)


def is_stream(output: str) -> bool:
    """A pipe or a device is written in place, since a rename would remove it."""
    path = Path(output)
    is_descriptor = output.startswith(("/dev/std", "/dev/fd/"))
    return is_descriptor or path.is_fifo() or path.is_char_device()


@contextlib.contextmanager
def _stand_in(output: str) -> Iterator[Path]:
    if is_stream(output):
        yield Path(output)
        return
    final = Path(os.path.realpath(output))  # A link keeps pointing at the new file.
    if final.is_dir() or output.endswith(os.sep):
        raise ValueError(f"cannot write {output}: it is a folder")
    if final.exists() and not os.access(final, os.W_OK):
        raise ValueError(f"cannot write {output}: it is read-only")
    partial = final.with_name(f".npu-{os.urandom(8).hex()}.partial")
    try:
        partial.touch(exist_ok=False)
    except OSError as error:
        raise ValueError(f"cannot write {output}: {error.strerror}") from None
    try:
        yield partial
        if final.exists():
            shutil.copymode(final, partial)
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
