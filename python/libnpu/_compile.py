"""The plugin's way into the compiler. It is imported at the first compile, and not before."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import npu_compiler
from libnpu._client import target_of_client
from libnpu._search import simulate
from libnpu._torch import dry_runs, replicas
from npu_compiler import hlo
from npu_compiler.errors import CompileError, UnsupportedError
from npu_compiler.outline import needs_outline, outline_of
from npu_compiler.pipeline import partitioned, without_code
from npu_visa.errors import VisaError
from npu_visa.target import Target

# PJRT's status codes.
_INVALID_ARGUMENT, _RESOURCE_EXHAUSTED, _UNIMPLEMENTED = 3, 8, 12


class Refusal(Exception):
    """An error that the plugin passes to the framework as it is, with no traceback."""

    def __init__(self, pjrt_code: int, message: object) -> None:
        super().__init__(message)
        self.pjrt_code = pjrt_code


def compile_for_plugin(
    code: memoryview,
    code_format: str,
    target: str,
    overrides: Mapping[str, Any],
    partitions: int,
    framework_options: bytes,
) -> tuple[bytes, bytes, str]:
    """Return the binary, one chip's program as StableHLO, and any reason not to run it.

    This may run on any thread. `code` is the framework's own memory, and lasts only for the call.
    """
    if code_format not in ("mlir", "hlo"):
        raise Refusal(_UNIMPLEMENTED, f"the NPU cannot compile the format {code_format!r}")
    try:
        stablehlo = hlo.to_stablehlo(bytes(code)) if code_format == "hlo" else code
        if partitions > 1:
            stablehlo = partitioned(bytes(stablehlo), partitions, framework_options)
        options = npu_compiler.Options.from_overrides(overrides).with_counts(framework_options)
        options = replicas.as_launched(options, code_format)
        chip, failure = target_of_client(target), ""
        if dry_runs.take(stablehlo):
            shown, failure = bytes(stablehlo), dry_runs.FAILURE
            binary = without_code(shown, dataclasses.replace(chip, chips=partitions))
        else:
            binary, shown = _compile_and_outline(stablehlo, chip, options)
        return binary, hlo.text_of(shown) if code_format == "hlo" else shown, failure
    except UnsupportedError as error:
        raise Refusal(_UNIMPLEMENTED, error) from None
    except (CompileError, VisaError) as error:
        raise Refusal(_INVALID_ARGUMENT, error) from None
    except OSError as error:
        raise Refusal(_RESOURCE_EXHAUSTED, error.strerror) from None
    except MemoryError:
        raise Refusal(_RESOURCE_EXHAUSTED, "the host ran out of memory while compiling") from None
    finally:
        code.release()  # A traceback may outlive the call.


def _compile_and_outline(
    program: bytes | memoryview, target: Target, options: npu_compiler.Options
) -> tuple[bytes, bytes]:
    if not needs_outline(program):
        return npu_compiler.compile(program, target, options, simulator=simulate), bytes(program)
    outlines: list[bytes] = []
    binary = npu_compiler.compile(
        program, target, options, lambda m: outlines.append(outline_of(m)), simulate
    )
    return binary, outlines[0]
