"""A binary from whichever form of program a file holds. Only (Stable)HLO loads the compiler."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from libnpu import _versions
from libnpu._client import environment_target
from libnpu.cli import _inputs, _other_kinds
from npu_visa import assembler, binary, finalizer
from npu_visa.errors import AssemblyError, TargetError
from npu_visa.program import Program
from npu_visa.target import Target, default_target, load_target
from npu_visa.target_keys import differences
from npu_visa.text import decode_text

if TYPE_CHECKING:
    from libnpu._tensorflow import SavedModel
    from npu_compiler.options import Options

# Blank lines and comments, then a directive. No StableHLO starts with a dot.
_STARTS_AS_LISTING = re.compile(r"(?:\s|(?:#|;|//).*)*+\.[A-Za-z]")


class Recipe(NamedTuple):
    """A program that can be built for any target."""

    path: str
    text: bytes
    fuse: bool = True
    input_shapes: tuple[tuple[int, ...], ...] = ()
    pins: tuple[str, ...] = ()
    search: int = 1

    @property
    def is_listing(self) -> bool:
        start = decode_text(self.text[: 2**16])
        return self.path.lower().endswith(".visa") or bool(_STARTS_AS_LISTING.match(start))

    def build(self, target: Target) -> bytes:
        if self.is_listing:
            return binary.encode(finalizer.finalize(self._parse_for(target)))
        options = self.options()
        import npu_compiler
        from libnpu._search import simulate

        return npu_compiler.compile(self.text, target, options, simulator=simulate)

    def options(self) -> Options:
        if fault := _versions.jax_fault():
            _versions.warn_once(fault)
        from npu_compiler.options import Options, parse_pins, parse_search

        pins, shapes = parse_pins(self.pins), self.input_shapes or None
        return Options(self.fuse, pins, shapes, self.path, search=parse_search(self.search))

    def own_target(self) -> Target | None:
        """That of a dump."""
        if "npu.version" not in decode_text(self.text):
            return None
        options = self.options()
        from npu_compiler.pipeline import target_of_dump

        return target_of_dump(self.text, options)

    def _parse_for(self, target: Target) -> Program:
        # Given as overrides, the target's keys win over the listing's own `.set`s.
        return assembler.parse(self.text, self.path, target, target.to_dict())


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
