"""The program and the target that a command line names, in whichever form a file holds them."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from libnpu._client import environment_target
from libnpu.cli import _inputs, _other_kinds
from libnpu.cli._recipe import Recipe
from npu_visa import assembler, binary, finalizer
from npu_visa.errors import AssemblyError, TargetError
from npu_visa.target import Target, default_target, load_target
from npu_visa.target_keys import differences

if TYPE_CHECKING:
    from libnpu._tensorflow import SavedModel


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Put a file's name ahead of the errors that do not already say where they lie."""
    try:
        yield
    except (AssemblyError, TargetError):
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def files_read(args: argparse.Namespace, *paths: str) -> list[str]:
    """These, and the arrays and the target that the options name. No output may replace one."""
    target = getattr(args, "target", None) or default_target()
    return [*paths, *getattr(args, "inputs", ()), *filter(os.path.isfile, [target])]


def chosen_target(args: argparse.Namespace, own: Target | None = None) -> Target:
    return load_target(args.target or own or environment_target(), args.set)


def launch_options(args: argparse.Namespace) -> dict[str, Any]:
    guesses = {"trip_counts": dict(args.trip_count), "branches": dict(args.branch)}
    return {"max_cycles": args.max_cycles, **guesses}


def load(args: argparse.Namespace, input_shapes: Sequence[tuple[int, ...]] = ()) -> bytes:
    recipe = _recipe(args, input_shapes)
    with blaming(args.program):
        if _is_binary(recipe):
            _check_options_fit(args, recipe.text)
            return recipe.text
        if recipe.is_listing:
            if flag := _scheduling_flag(args):
                raise ValueError(f"{flag} needs the StableHLO, and this is already assembly")
            return _assemble(args, recipe.text)
        return recipe.build(chosen_target(args, recipe.own_target()))


def read_recipe(
    args: argparse.Namespace, input_shapes: Sequence[tuple[int, ...]]
) -> tuple[Recipe, Target]:
    """The program, and the target that `load` would build it for."""
    recipe = _recipe(args, input_shapes)
    if _is_binary(recipe):
        raise ValueError(f"{args.program} is tiled for one chip; give the StableHLO or the listing")
    if recipe.is_listing:
        return recipe, assembler.parse(recipe.text, args.program, args.target, args.set).target
    with blaming(args.program):
        return recipe, chosen_target(args, recipe.own_target())


def read_ir(
    args: argparse.Namespace, input_shapes: Sequence[tuple[int, ...]]
) -> tuple[Recipe, Target]:
    """Likewise, for a program that has passes still to go through."""
    recipe = _recipe(args, input_shapes)
    with blaming(args.program):
        if _is_binary(recipe) or recipe.is_listing:
            raise ValueError("it has been through every pass; give a dump, StableHLO or HLO")
        return recipe, chosen_target(args, recipe.own_target())


def _recipe(args: argparse.Namespace, input_shapes: Sequence[tuple[int, ...]]) -> Recipe:
    if args.program.endswith(".py"):
        raise ValueError(f"{args.program} is a script, which `npu profile` runs")
    if _is_saved_model(args.program):
        with blaming(args.program):
            text = _saved_model(args.program).hlo(input_shapes)
    else:
        text = _read(args.program)
    return Recipe(
        args.program, text, not args.no_fuse, tuple(input_shapes), tuple(args.pin), args.search
    )


def read_arrays(args: argparse.Namespace) -> list[Any]:
    from libnpu.cli import _arrays

    return in_order(args.program, _arrays.read(args.inputs))


def in_order(path: str, arrays: list[Any]) -> list[Any]:
    """The arrays of --inputs. Only a SavedModel has names of its own for them."""
    if not _is_saved_model(path):
        return arrays
    with blaming(path):
        return _saved_model(path).in_order(arrays)


def _is_saved_model(path: str) -> bool:
    return any(os.path.isfile(f"{path}/saved_model.{end}") for end in ("pb", "pbtxt"))


def _saved_model(path: str) -> SavedModel:
    from libnpu._tensorflow import saved_model

    return saved_model(path)


def _read(path: str) -> bytes:
    """Weights may be far larger than any program, so a file's kind is judged before it is read."""
    if os.path.isdir(path):
        _refuse(path, _other_kinds.kind_of_folder(path))
    elif os.path.isfile(path):
        with open(path, "rb") as file:
            _refuse(path, _other_kinds.kind_of_file(file))
    data = _inputs.read(path, _inputs.Kind.PROGRAM)
    if not os.path.isfile(path):  # A pipe can be read only once.
        _refuse(path, _other_kinds.kind_of_file(io.BytesIO(data)))
    return data


def _refuse(path: str, kind: str | None) -> None:
    if kind:
        raise ValueError(f"{path}: this is not a program that npu takes, but {kind}")


def _is_binary(recipe: Recipe) -> bool:
    return binary.is_binary(recipe.text) or recipe.path.lower().endswith(".npu")


def load_listing(args: argparse.Namespace) -> bytes:
    data = _read(args.program)
    with blaming(args.program):
        if binary.is_binary(data):
            raise ValueError("this is already a binary; `npu disasm` gives its listing")
        return _assemble(args, data)


def _assemble(args: argparse.Namespace, text: bytes) -> bytes:
    program = assembler.parse(text, args.program, args.target, args.set)
    return binary.encode(finalizer.finalize(program))


def _scheduling_flag(args: argparse.Namespace) -> str | None:
    return "--pin" if args.pin else "--search" if args.search != 1 else None


def _check_options_fit(args: argparse.Namespace, data: bytes) -> None:
    """A binary is tiled for one chip, so an option that asks for another cannot be honoured."""
    if flag := _scheduling_flag(args) or (args.no_fuse and "--no-fuse"):
        raise ValueError(f"{flag} needs the StableHLO, and this is already a binary")
    if args.target or args.set:
        own = binary.decode_signature(data).target
        asked = load_target(args.target or own, args.set)
        for key, (value, wanted) in differences(own, asked).items():
            raise ValueError(
                f"it is compiled for {own.name}, where {key} is {value} and not {wanted}; "
                "compile or assemble it again for the other target"
            )
