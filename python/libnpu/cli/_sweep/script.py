"""`script.py:function`, which gives the program for each number of chips."""

from __future__ import annotations

import os
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from libnpu.cli._recipe import Recipe
from libnpu.cli._sweep.study import Subject

_REFERENCE = re.compile(r"(.*\.py)(?::(\w*))?")


def file_of(program: str) -> str | None:
    """The script, if the program is a function in one."""
    found = _REFERENCE.fullmatch(program)
    return found[1] if found else None


def subjects(recipe: Recipe, counts: Sequence[int]) -> dict[int, Subject | str]:
    """For each count, what to compile, or else why there is nothing.

    The function is called here and not in the workers, which may have none of the script's files.
    """
    from npu_compiler.bodies import all_bodies
    from npu_compiler.user_passes import all_user_passes

    path, _, name = recipe.path.rpartition(".py")
    path, name = f"{path}.py", name.removeprefix(":")
    if not name:
        raise ValueError(f"name the function of the chip count too, as in {path}:build")
    # So that the script may make its meshes of real devices.
    os.environ.setdefault("NPU_CHIPS", str(max(counts, default=1)))
    passes, bodies, function = all_user_passes(), all_bodies(), _load(path, name)
    found = {count: _subject(recipe, function, count) for count in counts}
    if all_user_passes() != passes or all_bodies() != bodies:
        what = "pass" if all_user_passes() != passes else "body"
        raise ValueError(
            f"{path} registers a {what}, which a sweep's workers get only by entry point"
        )
    return found


def _load(path: str, name: str) -> Callable[[int], Any]:
    sys.argv = [path]
    sys.path.insert(0, str(Path(path).resolve(strict=True).parent))
    try:
        function = runpy.run_path(path).get(name)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise ValueError(f"{path} has no function {name}")
    return function


def _subject(recipe: Recipe, function: Callable[[int], Any], count: int) -> Subject | str:
    from libnpu._jax.staging import stage
    from npu_compiler.options import Options

    try:
        match function(count):
            case [fn, [*args]] if callable(fn):
                staged = stage(fn, args, {})
            case other:
                return f"{recipe.path} must return (fn, args), not {type(other).__name__}"
    except Exception as error:  # Most often, a shape that this many chips do not divide.
        return f"{type(error).__name__}: {error}"
    asked = Options.from_overrides(staged.compiler_options)
    recipe = recipe._replace(
        text=staged.module,
        fuse=recipe.fuse and asked.fuse,
        pins=(*recipe.pins, str(staged.compiler_options.get("npu_pin", ""))),
        search=max(recipe.search, asked.search),
        l2_bytes=asked.l2_bytes,
    )
    return Subject(recipe, [(None, x) for x in staged.inputs])
