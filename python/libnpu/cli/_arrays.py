"""Arguments and results in NumPy's files."""

from __future__ import annotations

import io
import re
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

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


def arrange(arrays: Sequence[Named], names: Sequence[str]) -> list[np.ndarray | None]:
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


def write(
    path: Path,
    arrays: Sequence[np.ndarray],
    *,
    as_npy: bool = False,
    host_replies: bytes | None = None,
) -> None:
    # The format has no names for the types that NumPy lacks, so they are saved as plain bytes.
    plain = [a.view(f"V{a.itemsize}") if a.dtype.isbuiltin == 2 else a for a in arrays]
    extra: dict[str, Any] = {}
    if host_replies is not None:
        extra[_HOST_REPLIES] = np.frombuffer(host_replies, np.uint8)
    with path.open("wb") as file:
        if as_npy:
            np.save(file, plain[0])
        else:
            np.savez(file, *plain, **extra)


def _read_file(path: str) -> list[Named]:
    data = Path(path).read_bytes()
    if not data.startswith((_NPY_MAGIC, b"PK")):
        raise ValueError(f"{path} is not an .npz or .npy file; write one with numpy.savez")
    try:
        if data.startswith(_NPY_MAGIC):
            return [(None, _parse_npy(data))]
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [name for name in archive.namelist() if not _is_clutter(name)]
            arrays = {Path(name).stem: _parse_npy(archive.read(name)) for name in members}
    except _DAMAGE as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if len(arrays) != len(members):
        raise ValueError(f"{path} holds two arrays of one name")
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


def _parse_npy(data: bytes) -> np.ndarray:
    # NumPy saves float8_e5m2 under a name that it cannot read.
    if b"'descr': '<f1'" in data[:64]:
        data = data.replace(b"'<f1'", b"'|V1'", 1)
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
