"""The cost of a JAX, PyTorch or TensorFlow function on any target, from a timing-only run."""

from __future__ import annotations

import dataclasses
import numbers
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from libnpu import _native, _runtime, _tensorflow
from libnpu._client import environment_target
from libnpu._jax import plugin
from libnpu._outputs import output_or_none
from libnpu._report.report import Report
from libnpu._report.tally import Launch, make_report
from libnpu._report.trace import write_trace
from libnpu._staged import Staged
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
    `fn` may already be wrapped, by `jax.jit`, `jax.pmap`, or a library's own such as `nnx.jit`.

    `fn` may also be a `torch.nn.Module` or a function of torch tensors, whose weights and inputs
    may be on the meta device, or a `tf.function`, whose inputs may be `tf.TensorSpec`s.

    Args:
        target: A name, a path or a loaded target. The default is the one that NPU_TARGET names.
        trace: A file to write the timeline to, for Perfetto.
        trip_counts: How often the loops that depend on data go round, by kernel name or "*".
        branches: Whether the branches that depend on data are taken, likewise.
    """

    def run() -> Report:
        chip = environment_target() if target is None else load_target(target)
        plugin.require()  # With a JAX out of range, these imports may fail and not say why.
        import npu_compiler
        from libnpu._search import simulate

        _check_guesses("trip_counts", trip_counts, "counts", _is_count)
        _check_guesses("branches", branches, "True or False", lambda value: value in (True, False))
        output = output_or_none(trace)
        programs, launches, start = _stage(fn, args, kwargs), list[Launch](), 0
        whole = chip
        for staged in programs:
            options = npu_compiler.Options.from_overrides(staged.compiler_options)
            _, whole, launch = _runtime.launch(
                npu_compiler.compile(staged.module, chip, options, simulator=simulate),
                staged.inputs,
                timing_only=True,
                is_traced=bool(output),
                trip_counts=trip_counts,
                branches=branches,
            )
            launches.append(launch._replace(start=start))
            start += launch.statistics["cycles"]
        if output:
            write_trace(output, whole, launches)
        report = make_report(whole, launches, [text for each in programs for text in each.notes])
        assumed = dict.fromkeys(text for each in programs for text in each.assumptions)
        return dataclasses.replace(report, assumptions=(*assumed, *report.assumptions))

    # Tracing and compiling have C++ on the stack too, so a daemon thread must not be killed there.
    return _native.call_guarded(run)


def _stage(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Staged]:
    """A framework that the caller has not imported cannot be the function's."""
    if _tensorflow.is_function(fn):
        return [_tensorflow.stage(fn, args, kwargs)]
    if "torch" in sys.modules:
        from libnpu._torch import start

        if start.is_torch_call(fn, args, kwargs):
            start.use_the_npu()
            from libnpu._torch.staging import stage as stage_torch

            return stage_torch(fn, args, kwargs)
    from libnpu._jax.staging import stage

    return [stage(fn, args, kwargs)]


def _check_guesses(name: str, guesses: Any, wanted: str, is_valid: Callable[[Any], bool]) -> None:
    if guesses is not None and not (
        isinstance(guesses, Mapping)
        and all(isinstance(where, str) and is_valid(value) for where, value in guesses.items())
    ):
        raise ValueError(f'{name} must map kernel names or "*" to {wanted}, not {guesses!r}')


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) < 2**63
