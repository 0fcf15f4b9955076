"""For the length of an estimate, put the user's tensors on the device, and then put all back."""

from __future__ import annotations

import collections
import functools
import gc
import logging
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

# What these hold is no part of a model's state.
_OPAQUE = type, types.ModuleType, logging.Logger
_MUTABLE = dict, list, set, collections.deque


class StandIns:
    """A tensor keeps its identity and changes its contents, so all that hold it see the change."""

    def __init__(self, unknown: Callable[[Tensor], Tensor]) -> None:
        self._unknown = unknown
        self._swapped: list[tuple[Tensor, Tensor]] = []
        self._contents: list[tuple[Any, list[Any]]] = []
        self._seen: dict[int, Any] = {}

    def adopt(self, *roots: Any) -> None:
        """Take over the tensors that can be reached from these, and remember their holders."""
        found = list(_reachable(roots, self._seen))
        modules = [each for each in found if isinstance(each, torch.nn.Module)]
        placed = {id(x) for x in (*roots, *(x for m in modules for x in m._buffers.values()))}
        for each in found:
            if isinstance(each, Tensor):
                self._swapped.append((each, other := self._stand_in(each, id(each) in placed)))
                torch._C._swap_tensor_impl(each, other)
            elif isinstance(each, _MUTABLE):
                self._contents.append((each, _items(each)))

    def _stand_in(self, x: Tensor, is_placed: bool) -> Tensor:
        if type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__ or x.layout != torch.strided:
            raise TypeError(f"an estimate takes plain, dense tensors, not a {type(x).__name__}")
        with torch.inference_mode(False):
            if not x.is_cpu or x.requires_grad or (x.ndim and x.is_floating_point()):
                other = self._unknown(x)
            elif x.ndim or is_placed:  # Masks, positions and the like may steer the function.
                other = x.detach().to("xla")
            else:  # As an optimizer's count of steps, which torch keeps on the host.
                other = x.detach().clone()
            other.requires_grad_(x.requires_grad)
            if x.is_leaf and (grad := x.grad) is not None:
                self.adopt(grad)
                other.grad = grad
        return other

    def restore(self) -> None:
        """Containers that have nothing to do with tensors, such as a log, keep their changes."""
        for container, before in self._contents:
            now = _items(container)
            has_changed = [*map(id, now)] != [*map(id, before)]
            if has_changed and any(isinstance(x, Tensor) for x in _reachable(before + now, {})):
                _refill(container, before)
        for tensor, original in reversed(self._swapped):
            torch._C._swap_tensor_impl(tensor, original)
        self._swapped, self._contents, self._seen = [], [], {}


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [each for pair in container.items() for each in pair]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def holds_torch(*roots: Any) -> bool:
    return any(isinstance(each, Tensor | torch.nn.Module) for each in _reachable(roots, {}))


def _reachable(roots: Iterable[Any], seen: dict[int, Any]) -> Iterator[Any]:
    pending = list(roots)[::-1]
    while pending:
        if id(each := pending.pop()) not in seen and not isinstance(each, _OPAQUE):
            seen[id(each)] = each
            yield each
            pending += reversed(_held_by(each))


def _held_by(holder: Any) -> list[Any]:
    if isinstance(holder, Tensor):
        return []
    if isinstance(holder, (*_MUTABLE, tuple)):
        return _items(holder)
    if isinstance(holder, types.MethodType):
        return [holder.__self__, holder.__func__]
    if isinstance(holder, functools.partial):
        return [holder.func, holder.args, holder.keywords]
    if isinstance(holder, types.FunctionType):
        return _used_by(holder)
    return [vars(holder)] if type(holder).__dictoffset__ else []


def _used_by(function: types.FunctionType) -> list[Any]:
    """Its closure and its defaults, and the globals that it names if it is the user's own."""
    used = [*gc.get_referents(*function.__closure__ or ()), function.__defaults__]
    if "-packages/" in function.__code__.co_filename:
        return used
    names = _names_in(function.__code__)
    return used + [function.__globals__[name] for name in names if name in function.__globals__]


def _names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
