"""Arguments and results in NumPy's files."""

from __future__ import annotations

import io
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from libnpu._buffers import is_foreign
from libnpu._outputs import Output
from libnpu.cli import _inputs

_NPY_MAGIC = b"\x93NUMPY"
# In a saved launch, the bytes that its host callbacks returned.
_HOST_REPLIES = "npu.host_replies"
_POSITIONAL = re.compile(r"arr_[0-9]+")
# What zipfile and NumPy raise for a damaged file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError),
)

# An array, and the keyword that it was saved under, if any.
Named = tuple[str | None, np.ndarray]


def read(paths: Sequence[str]) -> list[Named]:
    """The arrays of .npz and .npy files, in order."""
    return read_launch(paths)[0]


def read_launch(paths: Sequence[str]) -> tuple[list[Named], bytes | None]:
    """The arrays, and what the host replied, if they are those of a launch that called it."""
    arrays = [named for path in paths for named in _read_file(path)]
    replies = [array.tobytes() for name, array in arrays if name == _HOST_REPLIES]
    return [named for named in arrays if named[0] != _HOST_REPLIES], next(iter(replies), None)


def arrange(
    arrays: Sequence[tuple[str | None, np.ndarray | None]], names: Sequence[str]
) -> list[np.ndarray | None]:
    """The arrays in the order of a program's inputs: by name if all have theirs, else as given."""
    by_name = dict(arrays)
    if arrays and len(by_name) == len(arrays) and by_name.keys() <= set(names):
        return [by_name.get(name) for name in names]
    for position, (name, _) in enumerate(arrays):
        if name in names and names.index(name) != position:
            raise ValueError(
                f"array {position} is named {name}, which is input {names.index(name)}; "
                f"name all the arrays ({', '.join(names)}) or none"
            )
    return [array for _, array in arrays]


def shapes_of(arrays: Sequence[Named]) -> list[tuple[int, ...]]:
    """In the order of StableHLO's arguments, whose names are known before it is compiled."""
    by_name, names = dict(arrays), [f"arg{position}" for position in range(len(arrays))]
    if by_name.keys() == set(names):
        return [by_name[name].shape for name in names]
    return [array.shape for _, array in arrays]


def is_npy(output: Output) -> bool:
    return output.name.lower().endswith(".npy")


def write(output: Output, arrays: Sequence[np.ndarray], host_replies: bytes | None = None) -> None:
    extra: dict[str, Any] = {}
    if host_replies is not None:
        extra[_HOST_REPLIES] = np.frombuffer(host_replies, np.uint8)
    if is_npy(output):
        output.write(to_npy(*arrays))
        return
    with output.open() as file:
        # A zip file is written with seeks, which some devices accept and then ignore.
        archive = io.BytesIO() if output.is_stream else file
        np.savez(archive, *map(_savable, arrays), **extra)
        if isinstance(archive, io.BytesIO):
            file.write(archive.getvalue())


def to_npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, _savable(array))
    return file.getvalue()


def from_npy(data: bytes) -> np.ndarray:
    """The array is a view of the bytes. The header is not trusted to say how many those are."""
    # NumPy saves float8_e5m2 under a name that it cannot read.
    if b"'descr': '<f1'" in data[:64]:
        data = data.replace(b"'<f1'", b"'|V1'", 1)
    file = io.BytesIO(data)
    is_short = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled; save numbers")
    if math.prod(shape) * dtype.itemsize > len(data) - file.tell():
        raise ValueError(f"it is too short for the {dtype}{list(shape)} that its header names")
    return np.ndarray(shape, dtype, data, file.tell(), order="F" if is_fortran else "C")


def _savable(array: np.ndarray) -> np.ndarray:
    return array.view(f"V{array.itemsize}") if is_foreign(array.dtype) else array


@contextmanager
def _naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _read_file(path: str) -> list[Named]:
    data = _inputs.read(path, _inputs.Kind.ARRAYS)
    if data.startswith(_NPY_MAGIC):
        with _naming_damage(path):
            return [(None, from_npy(data))]
    if not data.startswith(b"PK"):
        raise ValueError(f"{path} is not an .npz or .npy file; write one with numpy.savez")
    with _naming_damage(path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [each for each in archive.infolist() if not _is_clutter(each.filename)]
        unpacked = sum(each.file_size for each in members)
        _inputs.check_size("unpacked, it", unpacked, _inputs.Kind.ARRAYS)
        # A key may have slashes in it. A folder that holds all the arrays is no part of theirs.
        folder = os.path.commonpath([os.path.dirname(each.filename) for each in members] or [""])
        names = (each.filename.removeprefix(f"{folder}/").removesuffix(".npy") for each in members)
        arrays = {name: _read_member(archive, each) for name, each in zip(names, members)}
    if len(arrays) != len(members):
        raise ValueError(f"{path} holds two arrays of one name")
    return _in_order(arrays, path)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    if not member.filename.endswith(".npy"):
        raise ValueError(f"it holds {member.filename}, and only .npy files belong")
    return from_npy(archive.read(member))


def _in_order(arrays: dict[str, np.ndarray], path: str) -> list[Named]:
    if not any(map(_POSITIONAL.fullmatch, arrays)):
        return list(arrays.items())
    replies = [(_HOST_REPLIES, arrays.pop(_HOST_REPLIES))] if _HOST_REPLIES in arrays else []
    positions = [f"arr_{position}" for position in range(len(arrays))]
    if arrays.keys() != set(positions):
        raise ValueError(
            f"the order of the arrays in {path} is unclear ({', '.join(arrays)}); "
            "save them as numpy.savez(file, *arrays) does"
        )
    return [*((None, arrays[name]) for name in positions), *replies]


def _is_clutter(member: str) -> bool:
    """What a file manager adds when it zips a folder."""
    return member.endswith("/") or Path(member).name.startswith(".")
