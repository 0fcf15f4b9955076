"""Binaries kept on disk between runs.

An entry is a checksum and then a binary. A reader sees a whole entry or none, and one that is
damaged is a miss. A cache that fails never fails a compile.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from pathlib import Path

import jaxlib.version

import npu_visa
from npu_compiler import mlir
from npu_compiler.bodies import all_bodies
from npu_compiler.frontend.load import load
from npu_compiler.options import Options
from npu_visa.files import replacing
from npu_visa.target import Target

_MAX_BYTES = 2**29
# Charging small entries this much bounds their number, and with it the time that trimming takes.
_MIN_ENTRY_BYTES = 2**15
# The folder may be the user's own, so nothing else in it is touched.
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.npu-cache")


def key_of(program: bytes | memoryview, target: Target, options: Options) -> str:
    """A body is known by the StableHLO that it gives for this program's calls."""
    digest = hashlib.sha256(repr((_compiler_version(), target, options)).encode())
    digest.update(program)
    if all_bodies():
        digest.update(_with_bodies(bytes(program), options))
    return digest.hexdigest()


def _with_bodies(program: bytes, options: Options) -> bytes:
    try:
        with mlir.context(len(program)):
            return mlir.bytecode_of(load(program, options))
    except Exception:  # It matches no entry, and the compile then says what is wrong.
        return os.urandom(32)


@functools.cache
def _compiler_version() -> str:
    """A digest of the sources, since a checkout changes while its version number does not."""
    digest = hashlib.sha256(jaxlib.version.__version__.encode())
    for package in (__file__, npu_visa.__file__):
        for source in sorted(Path(package).parent.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def from_environment() -> Cache | None:
    """The cache that NPU_CACHE names, or the user's own if it is unset, or None if it is "off"."""
    setting = os.environ.get("NPU_CACHE", "")
    if setting.lower() == "off":
        return None
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.path.expanduser(setting or os.path.join(home, "libnpu"))
    return None if folder.startswith("~") else _cache_in(Path(folder))


class Cache:
    """Beyond its size, it drops the entries that were used longest ago."""

    def __init__(self, folder: Path, max_bytes: int = _MAX_BYTES) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._bytes_until_trim = 0

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb", buffering=0) as entry:
                checksum, binary = entry.read(hashlib.sha256().digest_size), entry.readall()
        except OSError:
            return None
        if checksum != _checksum(key, binary):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return binary

    def put(self, key: str, binary: bytes) -> None:
        if len(binary) > self._max_bytes // 4:
            return
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path(key)) as draft, draft.open("wb") as entry:
                entry.writelines([_checksum(key, binary), binary])
            self._bytes_until_trim -= max(len(binary), _MIN_ENTRY_BYTES)
            if self._bytes_until_trim < 0:
                self._trim()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npu-cache"

    def _trim(self) -> None:
        """Leave some room, so that the folder need not be listed again until that is used."""
        self._bytes_until_trim = self._max_bytes // 8
        files = []
        for name in filter(_OUR_FILE.fullmatch, os.listdir(self.folder)):
            with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
                status = os.stat(self.folder / name)
                files.append((status.st_mtime_ns, name, max(status.st_size, _MIN_ENTRY_BYTES)))
        total = self._bytes_until_trim
        for _, name, size in sorted(files, reverse=True):
            total += size
            if total > self._max_bytes:
                (self.folder / name).unlink(missing_ok=True)


_cache_in = functools.cache(Cache)


def _checksum(key: str, binary: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(binary)
    return digest.digest()
