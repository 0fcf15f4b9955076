"""Give each module a scope, forwards and backwards, so that reports have cycles by module."""

from __future__ import annotations

import bisect
import contextlib
import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import torch
import torch_xla

from npu_compiler.torch_sources import BACKWARD, MODULE_PREFIX, OP_PREFIX

# Enough for the forward passes that any one backward pass goes through.
_MAX_MARKS = 1 << 17


class _Thread(threading.local):
    def __init__(self) -> None:
        # Of the modules that are running, outermost first.
        self.paths: list[str] = []
        self.open_scopes = 0
        # Autograd numbers its nodes as it makes them. From each number on, they are this path's.
        self.marks: deque[tuple[int, str]] = deque(maxlen=_MAX_MARKS)


_thread = _Thread()
# By id, since a module may define equality. Each is its name in the outermost module last called.
_paths: dict[int, tuple[weakref.ref[Any], str]] = {}


@functools.cache
def register() -> None:
    """Hooks on all modules would do, but torch.compile warns of them, and Ctrl-C skips them."""
    torch.nn.Module._call_impl = _in_its_scope(torch.nn.Module._call_impl)
    torch.autograd._engine_run_backward = _with_scopes(torch.autograd._engine_run_backward)
    torch_xla._XLAC._xla_step_marker = _sparing_scopes(torch_xla._XLAC._xla_step_marker)


def as_op(name: str) -> contextlib.AbstractContextManager[None]:
    """Reports count the ops inside as one ATen op of this name."""
    return _scope(f"{OP_PREFIX}aten__{name}")


@contextlib.contextmanager
def _scope(name: str) -> Iterator[None]:
    pusher = torch_xla._XLAC.profiler.scope_pusher(name)
    _thread.open_scopes += 1
    try:
        yield
    finally:
        _thread.open_scopes -= 1
        del pusher  # That closes it.


def _in_its_scope(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def scoped(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(module, *args, **kwargs)
        with _running(module):
            return call(module, *args, **kwargs)

    return scoped


@contextlib.contextmanager
def _running(module: Any) -> Iterator[None]:
    paths = _thread.paths
    # A checkpoint runs part of a model again, by itself. That part keeps its name.
    if not paths and torch._C._current_graph_task_id() < 0:
        _name_all(module)
    outer = paths[-1] if paths else ""
    path = _paths[id(module)][1] if id(module) in _paths else ""
    if paths and not path:  # It is no part of the outermost module.
        path = f"{outer}.{type(module).__name__}".lstrip(".")
    name = path.removeprefix(f"{outer}.").replace("/", "_")
    paths.append(path)
    _mark(path)
    try:
        with _scope(MODULE_PREFIX + name) if name else contextlib.nullcontext():
            yield
    finally:
        paths.pop()
        _mark(outer)


def _name_all(root: Any) -> None:
    for path, module in root.named_modules():
        key = id(module)
        _paths[key] = weakref.ref(module, functools.partial(_forget, key)), path


def _forget(key: int, _: object) -> None:
    _paths.pop(key, None)


def _mark(path: str) -> None:
    marks, number = _thread.marks, torch.autograd._get_sequence_nr()
    if marks and marks[-1][0] == number:
        marks.pop()
    marks.append((number, path))


def _with_scopes(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    def scoped(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        marks = list(_thread.marks)
        with contextlib.ExitStack() as stack:
            for node in _nodes_behind(outputs):
                index = bisect.bisect_right(marks, node._sequence_nr(), key=itemgetter(0))
                path = marks[index - 1][1].replace("/", "_") if index else ""
                _scope_node(node, f"{path}.{BACKWARD}".lstrip("."), stack)
            # A scope is its thread's own, and only this thread can close one after an error.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            return run_backward(outputs, *args, **kwargs)

    return scoped


def _nodes_behind(outputs: Any) -> set[Any]:
    """Those of autograd's graph, for the tensors that are on the device."""
    nodes: set[Any] = set()
    pending = [x.grad_fn for x in outputs if isinstance(x, torch.Tensor) and x.is_xla]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
    return nodes


def _scope_node(node: Any, path: str, cleanup: contextlib.ExitStack) -> None:
    opened = cleanup.enter_context(contextlib.ExitStack())

    def enter(*_: Any) -> None:
        opened.enter_context(_scope(MODULE_PREFIX + path))

    cleanup.enter_context(node.register_prehook(enter))
    cleanup.enter_context(node.register_hook(lambda *_: opened.close()))


def _sparing_scopes(mark_step: Callable[..., None]) -> Callable[..., None]:
    """torch_xla refuses a `sync()` inside a scope, and the user has not asked for ours."""

    def mark(*args: Any, reset_scope: bool = True, **kwargs: Any) -> None:
        mark_step(*args, reset_scope=reset_scope and not _thread.open_scopes, **kwargs)

    return mark
