"""The models and the chips that the options name."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import Any

from libnpu._llm import gguf_file
from libnpu._llm.checkpoint import Checkpoint
from libnpu._llm.engine import Model
from libnpu._llm.weights import assemble
from libnpu.cli import _environment, _programs
from npu_visa.target import Target, load_target
from npu_visa.target_keys import differences

Source = Checkpoint | gguf_file.GgufFile


def chosen_target(args: argparse.Namespace) -> Target:
    target = _programs.chosen_target(args)
    return load_target(target, {"chips": args.chips}) if args.chips is not None else target


def open_sources(args: argparse.Namespace, needs_weights: bool) -> dict[str, Source]:
    """The model, and then any draft."""
    sources: dict[str, Source] = {}
    for role in "model", "draft":
        if (name := getattr(args, role)) is not None:
            with _programs.blaming(name):
                sources[role] = _open(name, needs_weights)
    return sources


def _open(name: str, needs_weights: bool) -> Source:
    if os.path.isfile(name):
        with open(name, "rb") as file:
            if file.read(4) == gguf_file.MAGIC or name.lower().endswith(".gguf"):
                return gguf_file.GgufFile(name)
    return Checkpoint(name, needs_weights)


def load(
    args: argparse.Namespace, sources: dict[str, Source], chips: int, has_values: bool
) -> list[Model]:
    models = []
    for role, source in sources.items():
        with _programs.blaming(getattr(args, role)):
            read = source.tensor if has_values else source.shape
            weights = assemble(source.config, read, args.precision, chips)
        models.append(Model(source.config, weights, args.precision, chips))
    return models


@contextlib.contextmanager
def devices(target: Target) -> Iterator[list[Any]]:
    import jax

    from libnpu._client import device_target

    with _environment.chosen(target, NPU_CHIPS=str(target.chips)):
        found = jax.devices("npu")
        own = load_target(device_target(), {"chips": min(len(found), target.chips)})
        if differences(own, target):
            raise ValueError(f"this process already has devices, and they are not {target.name}")
        yield found


def heading(args: argparse.Namespace, kind: str, target: Target) -> dict[str, Any]:
    """What every report of the command starts with."""
    return {
        "format": f"libnpu-{kind}",
        "version": 1,
        "model": args.model,
        "draft": args.draft,
        "precision": args.precision,
        "chips": target.chips,
        "target": {"name": target.name, "keys": target.to_dict()},
    }
