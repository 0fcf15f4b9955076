"""TensorFlow's functions and SavedModels, as HLO. Only using one imports TensorFlow."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from libnpu import _extras
from libnpu._staged import Staged

_DEFAULT_SIGNATURE = "serving_default"


def is_function(fn: object) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(fn, tf.types.experimental.Callable)


def stage(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Staged:
    """Arrays count for their shapes alone, and variables become arguments."""
    tf = sys.modules["tensorflow"]
    leaves = tf.nest.flatten([args, kwargs])
    arrays = {i: x for i, x in enumerate(leaves) if _is_array(tf, x)}

    def call(*tensors: Any) -> Any:
        given = dict(zip(arrays, tensors, strict=True))
        flat = [given.get(i, leaf) for i, leaf in enumerate(leaves)]
        args_, kwargs_ = tf.nest.pack_sequence_as([args, kwargs], flat)
        return fn(*args_, **kwargs_)

    call.__name__ = getattr(fn, "__name__", "main")
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in arrays.values()]
    if open_ := [spec for spec in specs if not spec.shape.is_fully_defined()]:
        raise ValueError(f"an estimate needs whole shapes, and was given {open_[0].shape}")
    return Staged(_hlo_of(tf, call, specs))


def _is_array(tf: Any, x: Any) -> bool:
    return hasattr(x, "shape") and hasattr(x, "dtype") and not isinstance(x, tf.Variable)


def _hlo_of(tf: Any, fn: Callable[..., Any], specs: Sequence[Any]) -> bytes:
    try:
        lowered = tf.function(fn, jit_compile=True).experimental_get_compiler_ir(*specs)
        return bytes(lowered(stage="hlo_serialized", platform_name="CPU"))
    except tf.errors.OpError as error:
        raise ValueError(f"TensorFlow cannot compile it for XLA: {error.message}") from None


class SavedModel:
    """One signature of a model. Its inputs and its results are in the order of their names."""

    def __init__(self, path: str) -> None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        self._tf = tf = _extras.load("tensorflow", "tensorflow", "reading a SavedModel")
        try:
            self._model = tf.saved_model.load(path)  # It owns the variables.
        except (OSError, RuntimeError, IndexError, tf.errors.OpError) as error:
            raise ValueError(f"TensorFlow cannot load it: {error}") from None
        signatures = dict(self._model.signatures)
        name = next(iter(signatures)) if len(signatures) == 1 else _DEFAULT_SIGNATURE
        if name not in signatures:
            found = ", ".join(signatures) or "none"
            raise ValueError(f"it needs one signature, or {name} among them, and has {found}")
        self._function = signatures[name]
        self._specs = dict(sorted(self._function.structured_input_signature[1].items()))

    def in_order(self, arrays: list[tuple[str | None, np.ndarray]]) -> list[Any]:
        """Arrays that have the signature's names may come in any order."""
        by_name = dict(arrays)
        if by_name.keys() == self._specs.keys():
            return [(None, by_name[name]) for name in self._specs]
        if len(arrays) > 1 and any(name and not name.startswith("arg") for name in by_name):
            raise ValueError(f"name the arrays {', '.join(self._specs)}, or give them no names")
        return arrays

    def hlo(self, shapes: Sequence[tuple[int, ...]]) -> bytes:
        """With the weights as constants."""
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        tf = self._tf
        if shapes and len(shapes) != len(self._specs):
            raise ValueError(f"it takes {', '.join(self._specs)}, and not {len(shapes)} inputs")
        given: Sequence[Any] = shapes or [None] * len(self._specs)
        specs = [*map(self._settled, self._specs, given)]

        def main(*inputs: Any) -> Any:
            return tf.nest.flatten(self._function(**dict(zip(self._specs, inputs))))

        traced = tf.function(main).get_concrete_function(*specs)
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
        return _hlo_of(tf, functools.wraps(main)(lambda *inputs: frozen(*inputs)), specs)

    def _settled(self, name: str, shape: tuple[int, ...] | None) -> Any:
        declared = self._specs[name].shape
        if (
            shape is None
            and declared.rank
            and declared[0] is None
            and declared[1:].is_fully_defined()
        ):
            print(f"npu: taking the batch of {name} to be 1; --inputs settles it", file=sys.stderr)
            shape = 1, *declared[1:]
        if shape is None and not declared.is_fully_defined():
            raise ValueError(f"{name} has the open shape {declared}; give --inputs to settle it")
        if not declared.is_compatible_with(shape):
            raise ValueError(f"{name} has the shape {declared}, and was given {shape}")
        return self._tf.TensorSpec(declared if shape is None else shape, self._specs[name].dtype)


# A command asks for the order of the inputs, and then for the program.
@functools.lru_cache(maxsize=1)
def _load(path: str, _changed: int) -> SavedModel:
    return SavedModel(path)


def saved_model(path: str) -> SavedModel:
    return _load(os.path.abspath(path), max(each.stat().st_mtime_ns for each in os.scandir(path)))
