"""Files that the user asks for. Each is checked before the work, and appears whole after it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from npu_visa.files import replacing

PathLike = str | os.PathLike[str]

_STANDARD_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}


class Output:
    """Making one raises OSError if the file cannot be written, and leaves nothing on disk."""

    def __init__(self, name: PathLike) -> None:
        self.name = os.fspath(name)
        if not self.name:
            raise ValueError("an output's file name is empty")
        # A pipe or a device is written in place, since a rename would remove it.
        self.is_stream = _is_stream(self.name)
        # A link keeps pointing at the new file, and the working folder may change meanwhile.
        self._path = Path(self.name if self.is_stream else os.path.realpath(self.name))
        if not self.is_stream:
            self._check_writable()

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._naming_errors(), contextlib.ExitStack() as stack:
            place: Path | int = self._path
            if (descriptor := _descriptor_of(self.name)) is not None:
                place = os.dup(descriptor)  # Opening its name would empty a redirected file.
            elif not self.is_stream:
                place = stack.enter_context(replacing(self._path))
            yield stack.enter_context(open(place, "wb"))

    def write(self, data: bytes | str) -> None:
        with self.open() as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def _check_writable(self) -> None:
        with self._naming_errors():
            if self._path.is_dir() or self.name.endswith(os.sep):
                raise OSError(errno.EISDIR, "it is a folder")
            if self._path.exists() and not os.access(self._path, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
            tempfile.TemporaryFile(dir=self._path.parent).close()

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, f"cannot write {self.name}: {error.strerror}") from None


def output_or_none(name: PathLike | None) -> Output | None:
    return None if name is None else Output(name)


def check_distinct(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """No output may take the place of an input, or of another output."""
    taken = {os.path.realpath(name): "an input" for name in inputs}
    for name in outputs:
        if name and not _is_stream(name):
            if use := taken.get(os.path.realpath(name)):
                raise ValueError(f"{name} is already {use}; choose another name")
            taken[os.path.realpath(name)] = "an output"


def is_standard_output(name: object) -> bool:
    return isinstance(name, str) and _descriptor_of(name) == 1


def _descriptor_of(name: str) -> int | None:
    numbered = re.fullmatch(r"/dev/fd/([0-9]{1,9})", name)
    return int(numbered[1]) if numbered else _STANDARD_DESCRIPTORS.get(name)


def _is_stream(name: str) -> bool:
    with contextlib.suppress(OSError):  # If the name is bad, writing to it says why.
        path = Path(name)
        return _descriptor_of(name) is not None or path.is_fifo() or path.is_char_device()
    return False
