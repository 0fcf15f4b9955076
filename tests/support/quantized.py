"""StableHLO's rules for quantized tensors in NumPy, and programs of one op to hold against them."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import libnpu
import npu_compiler
from libnpu import _runtime
from npu_compiler import mlir
from npu_compiler.frontend.load import load
from npu_visa.dtypes import DTYPES


@dataclass
class Q:
    """A quantized element type."""

    storage: str
    scale: object
    zero: object = 0
    axis: int | None = None
    expressed: str = "f32"
    bounds: tuple | None = None

    def __str__(self):
        pairs = ", ".join(f"{s:.17e}:{z}" for s, z in np.broadcast(self.scale, self.zero))
        bounds = "<{}:{}>".format(*self.bounds) if self.bounds else ""
        parameters = f", {pairs}" if self.axis is None else f":{self.axis}, {{{pairs}}}"
        return f"!quant.uniform<{self.storage}{bounds}:{self.expressed}{parameters}>"

    @property
    def dtype(self):
        return DTYPES[self.storage.replace("ui", "u")].numpy

    @property
    def range(self):
        limits = ml_dtypes.iinfo(self.dtype)
        return self.bounds or (int(limits.min), int(limits.max))

    def _along(self, values, x, dtype):
        shape = [-1 if axis == self.axis else 1 for axis in range(x.ndim)]
        return np.reshape(values, shape).astype(dtype)

    def dequantize(self, x):
        real = DTYPES[self.expressed].numpy
        offsets = x.astype(np.int64) - self._along(self.zero, x, np.int64)
        return np.asarray(offsets).astype(real) * self._along(self.scale, x, real)

    def quantize(self, x):
        real = DTYPES[self.expressed].numpy
        x = np.asarray(x).astype(real)
        steps = x / self._along(self.scale, x, real) + self._along(self.zero, x, real)
        return np.rint(np.clip(steps.astype(float), *self.range)).astype(int).astype(self.dtype)

    def sample(self, *shape, seed=0):
        stored = np.random.default_rng(seed).integers(*self.range, shape, endpoint=True)
        return Value(np.asarray(stored).astype(self.dtype), self)

    def of(self, real):
        return Value(self.quantize(real), self)


@dataclass
class Value:
    """An argument or a result: a plain array, or the stored integers of a quantized type."""

    array: np.ndarray
    q: Q | None = None

    @property
    def real(self):
        return self.q.dequantize(self.array) if self.q else self.array

    def __str__(self):
        dtype = next(dtype for dtype in DTYPES.values() if dtype.numpy == self.array.dtype)
        return tensor(self.array.shape, self.q or mlir.spelling_of(dtype))


def tensor(shape, element):
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def function(body, arguments, result):
    """The body takes %a, %b and so on, and defines %y."""
    parameters = ", ".join(f"%{name}: {x}" for name, x in zip("abcdef", arguments))
    return f"func.func @main({parameters}) -> {result} {{\n{body}\nreturn %y : {result} }}\n"


def one_op(name, arguments, result, attributes="", regions=""):
    operands = ", ".join(f"%{letter}" for letter in "abcdef"[: len(arguments)])
    types = f"({', '.join(map(str, arguments))}) -> {result}"
    body = f'%y = "stablehlo.{name}"({operands}) {regions} {{{attributes}}} : {types}'
    return function(body, arguments, result)


def compiled(program, target="tiny", **options):
    options = npu_compiler.Options(**options)
    return npu_compiler.compile(program, libnpu.load_target(target), options)


def check(program, arguments, expected, **options):
    with mlir.context():  # The compiler verifies what it made only when it writes dumps.
        shapes = npu_compiler.Options(input_shapes=options.get("input_shapes"))
        load(program.encode(), shapes).operation.verify()
    arrays = [x.array for x in arguments]
    [got] = _runtime.run(compiled(program, **options), arrays, check=True).outputs
    assert (got.dtype, got.shape) == (expected.array.dtype, expected.array.shape)
    np.testing.assert_array_equal(got.astype(float), expected.array.astype(float))


def check_op(name, arguments, expected, attributes="", regions=""):
    check(one_op(name, arguments, expected, attributes, regions), arguments, expected)
