"""Give a body to a custom call or a composite."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any

from libnpu._jax import bodies as jax_bodies
from libnpu._register_pass import forget_executables
from npu_compiler import bodies
from npu_compiler.errors import first_words


def register(name: str, fn: Callable[..., Any] | EllipsisType | None = ..., /) -> Any:
    """From now on, compile every custom call and composite of this name as `fn`, and return `fn`.

    Args:
        name: The target of a custom call, as `jax.ffi.ffi_call` takes it, or a composite's name.
        fn: A JAX function, which may call Pallas or VISA. It takes the call's operands as arrays
            and its attributes as keywords, and returns arrays of the call's result types. Left
            out, this is a decorator. None takes the name's body away.
    """
    if not isinstance(name, str):
        raise TypeError(f"give the call's name first, not {name!r}")
    if not name or name.startswith("npu."):
        raise ValueError(f"{name!r} cannot have a body; names that start with 'npu.' are libnpu's")
    if fn is ...:
        return lambda fn: register(name, fn)
    if fn is not None and not callable(fn):
        raise TypeError(f"a body is a function of the call's operands, not {fn!r}")
    bodies.register(name, None if fn is None else _body_of(fn))
    forget_executables("bodies")
    return fn


def _body_of(fn: Callable[..., Any]) -> bodies.Body:
    def body(operands: Sequence[Any], results: Sequence[Any], named: Mapping[str, Any]) -> bytes:
        try:
            return jax_bodies.lower(lambda *arrays: fn(*arrays, **named), operands, results)
        except Exception as error:
            where = jax_bodies.line_of(error)
            raise bodies.BodyError(
                f"{type(error).__name__}{where}: {first_words(error)}"
            ) from error

    return body
