"""The study and the workers that a command line asks for."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager

from libnpu.cli import _arrays, _programs
from libnpu.cli._recipe import Recipe
from libnpu.cli._sweep import cluster, local, script
from libnpu.cli._sweep.study import ANY_COUNT, Study, Subject, Workload
from npu_visa.target import KEYS, Target

Pool = local.Pool | cluster.Pool

# Inputs are sent with every point, and a timing-only run reads only scalars and indices.
_MAX_INPUT_BYTES = 2**20


def pool_of(args: argparse.Namespace, study: Study) -> AbstractContextManager[Pool]:
    if args.scheduler:
        return contextlib.closing(cluster.Pool(study, args.scheduler))
    return contextlib.closing(local.Pool(study, args.jobs or len(os.sched_getaffinity(0))))


def files_read(args: argparse.Namespace) -> list[str]:
    files = (script.file_of(program) or program for program in args.programs)
    return [each for file in files for each in _programs.files_read(args, file)]


def study_of(args: argparse.Namespace, chip_counts: Iterable[int] = ()) -> Study:
    """`chip_counts` are those that its points have, if they vary."""
    if args.inputs and len(args.programs) > 1:
        raise ValueError("--inputs is for one program; a script can give each its arguments")
    key, workloads, targets = KEYS["chips"], [], []
    counts = [count for count in chip_counts if key.minimum <= count <= key.maximum]
    for program, weight in zip(args.programs, _weights(args)):
        own = argparse.Namespace(**vars(args), program=program)
        subjects, target = _of_script(own, counts) if script.file_of(program) else _of_file(own)
        workloads.append(Workload(program, weight, subjects))
        targets.append(target)
    if len(set(targets)) > 1:
        raise ValueError("the programs name different targets; choose one with --target")
    return Study(workloads, targets[0], _programs.launch_options(args))


def _weights(args: argparse.Namespace) -> list[float]:
    if args.weights is None:
        return [1] * len(args.programs)
    with contextlib.suppress(ValueError):
        weights = [*map(float, args.weights.split(","))]
        if len(weights) == len(args.programs) and all(0 < w < math.inf for w in weights):
            return weights
    raise ValueError(
        f"--weights takes a number above 0 for each of the {len(args.programs)} programs, "
        f"not {args.weights!r}"
    )


def _of_file(args: argparse.Namespace) -> tuple[dict[int, Subject | str], Target]:
    arrays = _programs.read_arrays(args)
    recipe, target = _programs.read_recipe(args, _arrays.shapes_of(arrays))
    known = [(name, a if a.nbytes <= _MAX_INPUT_BYTES else None) for name, a in arrays]
    return {ANY_COUNT: Subject(recipe, known)}, target


def _of_script(
    args: argparse.Namespace, counts: list[int]
) -> tuple[dict[int, Subject | str], Target]:
    if args.inputs:
        raise ValueError("a script's function gives the arguments, so --inputs has no use")
    target = _programs.chosen_target(args)
    recipe = Recipe(args.program, b"", not args.no_fuse, (), (*args.pin,), args.search)
    return script.subjects(recipe, counts or [target.chips]), target
