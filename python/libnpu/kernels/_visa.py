"""Call a listing in VISA from JAX."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from npu_visa import assembler
from npu_visa.program import Role
from npu_visa.text import decode_text


def from_visa(listing: str | os.PathLike[str]) -> Callable[..., Any]:
    """A JAX function that runs a listing, as part of the program that calls it.

    It takes the listing's `.input`s, and returns its `.output`, or a tuple if there are several.

    Args:
        listing: The text itself, or a path. A string of one line is a path.
    """
    if isinstance(listing, str) and "\n" in listing:
        text, file = listing, "<listing>"
    else:
        text, file = decode_text(Path(listing).read_bytes()), os.fspath(listing)
    program = assembler.parse(text, file)
    inputs, outputs = (
        [jax.ShapeDtypeStruct(b.shape, b.dtype.numpy) for b in program.buffers if b.role is role]
        for role in (Role.INPUT, Role.OUTPUT)
    )
    call = jax.ffi.ffi_call(
        "npu.visa",
        outputs[0] if len(outputs) == 1 else outputs,
        vmap_method="sequential",
        custom_call_api_version=2,
        legacy_backend_config=json.dumps({"text": text, "file": file}),
    )

    def run(*args: Any) -> Any:
        wanted, given = _types_of(inputs), _types_of([jax.typeof(arg) for arg in args])
        if given != wanted:
            raise TypeError(f"{program.name} takes ({wanted}), not ({given})")
        results = call(*args)
        return results if len(outputs) == 1 else tuple(results)

    return run


def _types_of(arrays: list[Any]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
