"""Read a file that may be damaged, in a child process that has limits on its time and memory.

The readers of MLIR and XLA trust their input: one wrong byte can make them crash, spin or take all
memory. The child writes the module out afresh, as bytecode that is safe to read here.
"""

from __future__ import annotations

import resource
import signal
from collections.abc import Callable
from typing import NamedTuple

from npu_compiler import mlir
from npu_compiler.check_text import check_locations, check_text
from npu_compiler.child import Child, Crash, lower_limit
from npu_compiler.errors import CompileError, first_words
from npu_compiler.mlir import ir

# The limits are many times what a sound file needs, and grow with its size.
_BASE_SECONDS = 10
_BASE_BYTES, _BYTES_PER_BYTE = 2**31, 256


class Reader(NamedTuple):
    name: str
    read: Callable[[bytes], ir.Module]
    # The error for a file, given what went wrong.
    damaged: Callable[[bytes, str], CompileError]
    # It may take another second for each so many bytes of the file.
    bytes_per_second: int


def read_isolated(reader: Reader, program: bytes) -> bytes:
    seconds = _BASE_SECONDS + len(program) // reader.bytes_per_second
    memory = _BASE_BYTES + _BYTES_PER_BYTE * len(program)
    with Child() as child:  # Damage may leave a child unfit to be used again.
        try:
            return child.call(_read_limited, reader, program, seconds, memory)
        except MemoryError:
            reason = f"needs more than its {memory / 2**30:.1f} GiB"
        except Crash as crash:
            is_late = crash.signal == signal.SIGXCPU
            reason = f"needs more than its {seconds} seconds" if is_late else str(crash)
    raise reader.damaged(program, f"{reader.name} {reason}")


def _read_limited(reader: Reader, program: bytes, seconds: int, memory: int) -> bytes:
    """This runs in the child."""
    lower_limit(resource.RLIMIT_CPU, seconds)
    lower_limit(resource.RLIMIT_DATA, memory)
    with mlir.context():
        try:
            module = reader.read(program)
            brief = {"large_elements_limit": 0, "enable_debug_info": True}
            check_text(module.operation.get_asm(binary=True, **brief))
            check_locations(module)
            return mlir.bytecode_of(module)
        except (CompileError, MemoryError):
            raise
        except Exception as error:  # A C++ exception becomes whichever is nearest.
            raise reader.damaged(program, first_words(error)) from None
