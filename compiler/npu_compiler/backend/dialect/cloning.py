"""Copies of ops, and of all that they hold, that name other values."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from npu_compiler.backend.dialect.graph import Function
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Register, Tensor, Value

T = TypeVar("T")


def fresh(value: Value) -> Value:
    """Another like it."""
    return type(value)() if isinstance(value, Register) else dataclasses.replace(value)


def substituted(item: T, images: Mapping[Value, Value]) -> T:
    return cloned(item, lambda value: images.get(value, value))


def cloned(item: T, image_of: Callable[[Value], Value]) -> T:
    def clone(each: Any) -> Any:
        if isinstance(each, Tensor | Register):
            return image_of(each)
        if isinstance(each, Kernel):
            return kernel(each)
        if isinstance(each, Op | Block | Function):
            names = (field.name for field in dataclasses.fields(each))  # type: ignore[arg-type]
            return type(each)(**{name: clone(getattr(each, name)) for name in names})
        if isinstance(each, dict):
            return {clone(key): clone(value) for key, value in each.items()}
        if isinstance(each, list | tuple):
            return getattr(type(each), "_make", type(each))(map(clone, each))
        return each

    def kernel(old: Kernel) -> Kernel:
        """Its nodes may lie too deep for recursion."""
        new = old.copy()
        new.updates, new.schedule = clone(old.updates), old.schedule
        for node in new.nodes():
            node.tensor, node.bits = clone(node.tensor), clone(node.bits)
            if node.access.shifts:
                node.access = node.access._replace(shifts=clone(node.access.shifts))
        return new

    result: T = clone(item)
    return result
