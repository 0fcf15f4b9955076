"""Trace a torch function into the programs that a real run would launch, without its weights."""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
import torch_xla
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch_xla import _XLAC

from libnpu._staged import Staged
from libnpu._torch import dry_runs
from libnpu._torch.activity import Activity
from libnpu._torch.lowerings import custom_call
from libnpu._torch.stand_ins import StandIns
from npu_compiler import hlo, torch_sources

# These launch what one tensor needs, and nothing else.
_READS = {
    *(Tensor.item, Tensor.tolist, Tensor.cpu, Tensor.is_nonzero, torch.is_nonzero),
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__),
}
_marks = itertools.count()


def stage(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Staged]:
    """The launches of `result = fn(*args, **kwargs)` and of a `torch_xla.sync()` after it."""
    tracer, activity = _Tracer(getattr(fn, "__name__", type(fn).__name__)), Activity()
    with tracer.in_charge():
        tracer.stand_ins.adopt(*args, *kwargs.values(), fn)
        try:
            with tracer:
                result = fn(*args, **kwargs)
        except RuntimeError as error:
            if dry_runs.FAILURE not in str(error):
                raise
            raise ValueError(_needs_a_value(error)) from None
        tracer.sync()
        del result
    notes, assumptions = tuple(activity.host_ops()), tuple(tracer.assumptions)
    return [Staged(program, notes=notes, assumptions=assumptions) for program in tracer.programs]


def _needs_a_value(error: RuntimeError) -> str:
    frames = traceback.extract_tb(error.__traceback__)[::-1]
    frames = [each for each in frames if not torch_sources.is_in_torch(each.filename)]
    users = [each for each in frames if "-packages/" not in each.filename]
    places = [f"{each.filename}:{each.lineno} ({each.line})" for each in frames[:1] + users[:1]]
    return (
        f"{', called from '.join(dict.fromkeys(places)) or 'the function'} needs a value on the "
        "host, which an estimate does not compute. It reads a tensor that depends on weights or "
        "inputs, or uses an op that torch_xla runs on the host. Give a mask or other integers that "
        "steer the function as tensors on the CPU, and leave out reads such as loss.item()"
    )


class _Tracer(torch.overrides.TorchFunctionMode):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.programs: list[bytes] = []
        self.assumptions: dict[str, None] = {}
        self.stand_ins = StandIns(self._unknown)
        self._name = name
        self._mark_step, self._mark_sharding = _XLAC._xla_step_marker, _XLAC._xla_mark_sharding
        # These become unknown all at once, just before the function next computes.
        self._fresh: list[Tensor] = []

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(_XLAC._xla_set_rng_seed, _XLAC._xla_get_rng_seed(""), "")
            torch_xla.sync(reset_scope=False)  # What is pending must have its values.
            if torch.is_inference_mode_enabled():  # torch_xla can make no view in that mode.
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.no_grad())
            if _XLAC._get_use_eager_mode():
                self.assumptions["ops are fused as in lazy mode, though eager mode is on"] = None
                stack.enter_context(torch_xla.experimental.eager_mode_context(False))
            stack.enter_context(torch.random.fork_rng(devices=[]))
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(mock.patch.object(_XLAC, "_xla_step_marker", self.sync))
            stack.enter_context(mock.patch.object(_XLAC, "_xla_mark_sharding", self._shard))
            stack.callback(self._dry_step)  # An error may have left work pending.
            stack.callback(self.stand_ins.restore)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")) == "meta":
            kwargs["device"] = torch_xla.device()
        # The function may find tensors by a way of its own.
        self.stand_ins.adopt(*(x for x in _tensors_in([*args, *kwargs.values()]) if x.is_meta))
        if self._fresh and not _is_for_sharding(func, sys._getframe(1)):
            self._forget_fresh()
        if func not in _READS or not args[0].is_xla or not _is_pending(args[0]):
            return func(*args, **kwargs)
        # What needs no unknown is computed by the device, and so has its value.
        proto = _XLAC._get_xla_tensors_hlo_proto([args[0]])
        value = func(*args, **kwargs)
        self._note(hlo.to_stablehlo(proto), is_marked=False)
        return value

    def sync(self, *_: Any, **__: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._forget_fresh()
            self._note(self._dry_step(), is_marked=True)

    def _note(self, program: bytes, is_marked: bool) -> None:
        name = f"{self._name}#{len(self.programs) + 1}" if self.programs else self._name
        if launched := dry_runs.as_launched(program, name, is_marked):
            self.programs.append(launched)

    def _dry_step(self) -> bytes:
        device = _XLAC._xla_get_default_device()
        return _dry(lambda _: self._mark_step(device, [], wait=True, reset_scope=False))

    def _unknown(self, like: Tensor) -> Tensor:
        """That tensor will take the contents of the one that this gives."""
        self._fresh.append(like)
        return torch.empty(like.shape, dtype=like.dtype, device="xla")

    def _forget_fresh(self) -> None:
        fresh, self._fresh = self._fresh, []
        unmarked = [x for x in fresh if not _XLAC._get_xla_sharding_spec(x)]
        if fresh:
            _dry(lambda mark: _XLAC._xla_sync_multi([*fresh, mark], [], wait=True))
        for tensor in unmarked:  # A launch settles a sharding, where `to("xla")` leaves it open.
            _XLAC._xla_clear_sharding(tensor)

    def _shard(self, x: Tensor, sharding: Any) -> None:
        """torch_xla would shard a buffer by way of the host."""
        with torch._C.DisableTorchFunction():
            if not _is_pending(x):
                _XLAC._replace_xla_tensor(x, torch.empty_like(x))
                self._fresh.append(x)
            self._mark_sharding(x, sharding)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        with torch._C.DisableTorchFunction():
            self.stand_ins.adopt(optimizer)
        is_plain = type(optimizer) is torch.optim.SGD and not optimizer.defaults["momentum"]
        if not (optimizer.state or is_plain):
            self.assumptions[
                f"this is the first step of {type(optimizer).__name__}, which has no state to "
                "read yet; for a later step, call the function once before the estimate"
            ] = None


def _dry(launch: Callable[[Tensor], None]) -> bytes:
    """The program that it would launch. It must make the mark its last result."""
    mark = custom_call(
        f"{dry_runs.MARK}.{next(_marks)}", [torch.zeros((), device="xla")], (), torch.int32
    )
    with mock.patch.object(dry_runs.current, "programs", programs := list[bytes]()):
        launch(mark)
    return programs[0]


def _is_for_sharding(func: Any, caller: Any) -> bool:
    is_getter = getattr(func, "__name__", "") == "__get__"
    return is_getter or caller.f_globals.get("__name__", "").startswith("torch_xla.distributed")


def _is_pending(x: Tensor) -> bool:
    return bool(_XLAC._check_tensor_need_materialization([x])[0])


def _tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)
