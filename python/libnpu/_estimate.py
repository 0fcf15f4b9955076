"""The cost of a JAX function on any target, from a timing-only run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import npu_compiler
from libnpu import _runtime
from libnpu._client import environment_target
from libnpu._jax.staging import stage
from libnpu._outputs import output_or_none
from libnpu._report.figures import Report
from npu_visa.target import Target, load_target


def estimate(
    fn: Callable[..., Any],
    /,
    *args: Any,
    target: Target | str | os.PathLike[str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    trip_counts: Mapping[str, int] | None = None,
    branches: Mapping[str, bool] | None = None,
    **kwargs: Any,
) -> Report:
    """Compile `fn(*args, **kwargs)` and count its cycles, without computing its values.

    Arguments may be `jax.ShapeDtypeStruct`s, so a model needs no weights and no memory for them.
    Their shardings, which may be over a `jax.sharding.AbstractMesh`, set the number of chips.

    Args:
        target: A name, a path or a loaded target. The default is the one that NPU_TARGET names.
        trace: A file to write the timeline to, for Perfetto.
        trip_counts: How often the loops that depend on data go round, by kernel name or "*".
        branches: Whether the branches that depend on data are taken, likewise.
    """
    chip = environment_target() if target is None else load_target(target)
    output = output_or_none(trace)
    staged = stage(fn, args, kwargs)
    return _runtime.run(
        npu_compiler.compile(staged.module, chip),
        staged.inputs,
        timing_only=True,
        trace=output,
        trip_counts=trip_counts,
        branches=branches,
    ).report
