"""Files that the command reads, each kind up to a size that docs/command.md states."""

from __future__ import annotations

import enum
import os
import stat

from libnpu._text import size

# A pipe's length is known only at its end, and it may have none.
_MAX_PIPED_BYTES = 2**30


class Kind(enum.Enum):
    """What a file holds, and the most bytes that it may have."""

    PROGRAM = "a program", 2**33
    ARRAYS = "a file of arrays", 2**36
    REPORT = "a report", 2**30
    REQUESTS = "a file of requests", 2**28


def read(path: str, kind: Kind) -> bytes:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            check_size(path, status.st_size, kind)
            return file.read()
        data = file.read(_MAX_PIPED_BYTES + 1)
    if len(data) > _MAX_PIPED_BYTES:
        raise ValueError(f"{path}: a pipe may bring at most {size(_MAX_PIPED_BYTES)}; use a file")
    return data


def check_size(what: str, length: int, kind: Kind) -> None:
    name, most = kind.value
    if length > most:
        raise ValueError(f"{what} is {size(length)}, and {name} may be at most {size(most)}")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if length > memory:
        raise ValueError(f"{what} is {size(length)}, and the host has {size(memory)} of memory")
