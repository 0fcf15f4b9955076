"""MLIR bytecode, of which a portable artifact is one kind.

MLIR's reader trusts its input: one wrong byte can make it crash, spin or take all memory. So what
comes from a file is read by a child process, which runs this module and writes it out afresh.
"""

from __future__ import annotations

import os
import re
import resource
import subprocess
import sys

from npu_compiler import mlir, sources
from npu_compiler.errors import CompileError, first_words, not_utf8
from npu_compiler.mlir import ir, stablehlo

MAGIC = b"ML\xefR"
# The magic is followed by the version of the container, and then by what wrote it.
_PORTABLE_VERSION = re.compile(MAGIC + rb".StableHLO_v(\d{1,9}\.\d{1,9}\.\d{1,9})\0", re.DOTALL)
_REFUSED = 65  # The child's exit status, when it has written a message in place of bytecode.


def read(program: bytes) -> ir.Module:
    """Read bytecode that is known to be sound, into the current context."""
    messages = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        messages.append(diagnostic.message)
        return True

    with ir.Context.current.attach_diagnostic_handler(record):
        try:
            return stablehlo.deserialize_portable_artifact(ir.Context.current, program)
        except ValueError:
            raise _unreadable(program, first_words(messages[0]) if messages else "") from None


def read_stored(program: bytes) -> ir.Module:
    """Read bytecode that may be damaged."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OPENBLAS_NUM_THREADS": "1",  # Each thread's buffer would count against the child's limit.
    }
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=program, capture_output=True, env=environment)
    if child.returncode == 0:
        return read(child.stdout)
    if child.returncode == _REFUSED:
        raise CompileError(child.stdout.decode())
    if child.returncode < 0:
        raise _unreadable(program, f"MLIR's reader ended with signal {-child.returncode}")
    complaint = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise CompileError(f"cannot start {sys.executable} to read the bytecode: {complaint}")


def _unreadable(program: bytes, reason: str) -> CompileError:
    header, newest = _PORTABLE_VERSION.match(program), stablehlo.get_current_version()
    if header and _numbers(version := header[1].decode()) > _numbers(newest):
        return CompileError(
            f"the program is StableHLO {version}, and this jaxlib reads up to {newest}; upgrade "
            "jaxlib, or save the program for an older version"
        )
    causes = "damaged or cut short" if header else "damaged, cut short or from another MLIR"
    return CompileError(f"the bytecode is {causes}" + (f" ({reason})" if reason else ""))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _lower_limit(kind: int, most: int) -> None:
    current, hard = resource.getrlimit(kind)
    if current == resource.RLIM_INFINITY or current > most:
        resource.setrlimit(kind, (most, hard))


def _rewritten(program: bytes) -> bytes:
    module = read(program)
    text = module.operation.get_asm(binary=True, large_elements_limit=0, enable_debug_info=True)
    if not sources.are_readable(text):
        raise not_utf8()
    return mlir.bytecode_of(module)


def _rewrite_standard_input() -> int:
    program = sys.stdin.buffer.read()
    # Each is many times what sound bytecode of this size needs.
    _lower_limit(resource.RLIMIT_CPU, 10 + len(program) // 2**18)
    _lower_limit(resource.RLIMIT_DATA, 2**30 + 256 * len(program))
    _lower_limit(resource.RLIMIT_CORE, 0)
    with mlir.context():
        try:
            sys.stdout.buffer.write(_rewritten(program))
            return 0
        except CompileError as error:
            refusal = error
        except Exception as error:  # A C++ exception becomes whichever is nearest.
            refusal = _unreadable(program, first_words(error))
    sys.stdout.buffer.write(str(refusal).encode())
    return _REFUSED


if __name__ == "__main__":
    sys.exit(_rewrite_standard_input())
