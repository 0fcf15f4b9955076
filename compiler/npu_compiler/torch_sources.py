"""How torch_xla says where an op came from. A reader gives the op, scopes, file and line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

# libnpu opens scopes of its own: for a module, and for an op that it has written in other ops.
MODULE_PREFIX, OP_PREFIX = "module=", "op="
BACKWARD = "backward"

_OP = re.compile(r"(aten|prim|xla)__\w+")
_IN_TORCH = re.compile(r"-packages/torch(_xla)?/|/libnpu/_torch/|^<eval_with_key>")


def is_op(name: str) -> bool:
    return bool(_OP.fullmatch(name))


def is_in_torch(file: str) -> bool:
    return bool(_IN_TORCH.search(file))


def read_traced(
    name: str, scopes: list[str], frames: Iterable[tuple[str, int]]
) -> tuple[str, list[str], str, int]:
    """From "scope.1/aten__add". Each entry to a scope is numbered, and some ops open their own."""
    named = [re.sub(r"\.\d+$", "", scope) for scope in scopes]
    name = next((x.removeprefix(OP_PREFIX) for x in named if x.startswith(OP_PREFIX)), name)
    named = [scope for scope in named if not is_op(scope) and not scope.startswith(OP_PREFIX)]
    own: list[str] = []
    for index, scope in enumerate(named):
        if scope.startswith(MODULE_PREFIX):
            if own[-1:] == [BACKWARD]:  # A checkpoint is run again, under its whole name.
                own.clear()
            own += scope.removeprefix(MODULE_PREFIX).split(".")
        # The user may have given a module a scope of its own name.
        elif MODULE_PREFIX + scope not in named[max(index - 1, 0) : index + 2]:
            own.append(scope)
    return name.replace("__", "::", 1), own, *_users_frame(frames)


def read_exported(text: str) -> tuple[str, list[str], str, int] | None:
    """From the JSON that `export_node_metadata` writes, or None if the text is not that."""
    try:
        node = json.loads(text)
        # Entries are "key,path.of.module,class", and the innermost is last.
        module = node.get("nn_module_stack", ",").rpartition(";")[2].split(",")[1]
        function = node.get("torch_fn", "").rpartition(".")[2]
        frames = re.findall(r'File "(.*?)", line (\d+)', node.get("stack_trace", ""))
    except (ValueError, AttributeError, IndexError, TypeError, RecursionError):
        return None
    position = _users_frame((file, int(line)) for file, line in reversed(frames))
    return function, module.split(".") if module else [], *position


def _users_frame(frames: Iterable[tuple[str, int]]) -> tuple[str, int]:
    """The innermost frame that lies outside torch, or else the outermost."""
    frame = "", 0
    for frame in frames:
        if not is_in_torch(frame[0]):
            break
    return frame
