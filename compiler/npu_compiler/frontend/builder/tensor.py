"""An MLIR value that behaves like a NumPy array: operators broadcast, and accept Python numbers.

Ops go to the current insertion point, with the current location.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from npu_compiler.constants import constant_array
from npu_compiler.mlir import dtype_of, element_type, ir, stablehlo
from npu_visa.dtypes import C64, C128, DTYPES, F32, F64, I32, PRED, DType, Kind

Shape = tuple[int, ...]


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, TensorLike], Tensor]:
    if reflected:
        return lambda self, other: apply(name, other, self)
    return lambda self, other: apply(name, self, other)


def _comparison(direction: str) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda self, other: compare(direction, self, other)


class Tensor:
    __slots__ = ("dtype", "shape", "value")

    def __init__(self, value: ir.Value, shape: Shape, dtype: DType) -> None:
        self.value, self.shape, self.dtype = value, shape, dtype

    @staticmethod
    def of(value: ir.Value) -> Tensor:
        """A token or a tuple can be passed along, and looks like an empty tensor."""
        mlir_type = value.type
        if not isinstance(mlir_type, ir.RankedTensorType):
            return Tensor(value, (0,), PRED)
        return Tensor(value, tuple(mlir_type.shape), dtype_of(mlir_type))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind is Kind.COMPLEX

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    # On integers, these round toward zero.
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __mod__ = _operator("remainder")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_logical")
    __lt__, __le__, eq = _comparison("LT"), _comparison("LE"), _comparison("EQ")
    __gt__, __ge__, ne = _comparison("GT"), _comparison("GE"), _comparison("NE")

    def __neg__(self) -> Tensor:
        return apply("negate", self)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    def __abs__(self) -> Tensor:
        return emit("abs", [self], self.shape, part_type(self.dtype))

    @property
    def real(self) -> Tensor:
        return self._part("real", 0) if self.is_complex else self

    @property
    def imag(self) -> Tensor:
        return self._part("imag", 1) if self.is_complex else full(self.shape, 0, self.dtype)

    def _part(self, name: str, index: int) -> Tensor:
        if pair := self.defined_by("complex"):
            return Tensor.of(pair.operands[index])
        return emit(name, [self], self.shape, part_type(self.dtype))

    def conj(self) -> Tensor:
        return make_complex(self.real, -self.imag) if self.is_complex else self

    def astype(self, dtype: DType) -> Tensor:
        return self if dtype is self.dtype else emit("convert", [self], self.shape, dtype)

    def bitcast(self, dtype: DType) -> Tensor:
        """To a narrower type adds a last axis, and to a wider one removes it."""
        if dtype is self.dtype:
            return self
        ratio = self.dtype.bits // dtype.bits
        shape = self.shape if ratio == 1 else (*self.shape, ratio) if ratio else self.shape[:-1]
        return emit("bitcast_convert", [self], shape, dtype)

    def broadcast(self, shape: Sequence[int], axes: Iterable[int] | None = None) -> Tensor:
        """Axis i becomes `axes[i]` of the result. By default the last axes line up."""
        if axes is None and tuple(shape) == self.shape:
            return self
        axes = range(len(shape) - self.rank, len(shape)) if axes is None else axes
        return emit("broadcast_in_dim", [self], shape, broadcast_dimensions=list(axes))

    def reshape(self, *shape: int) -> Tensor:
        return self if shape == self.shape else emit("reshape", [self], shape)

    def transpose(self, order: Sequence[int]) -> Tensor:
        if list(order) == list(range(self.rank)):
            return self
        shape = [self.shape[axis] for axis in order]
        return emit("transpose", [self], shape, permutation=list(order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(order)

    def reverse(self, *axes: int) -> Tensor:
        return emit("reverse", [self], self.shape, dimensions=[axis % self.rank for axis in axes])

    def slice(self, axis: int, start: int, stop: int | None = None, step: int = 1) -> Tensor:
        return self[(slice(None),) * (axis % self.rank) + (slice(start, stop, step),)]

    def __getitem__(self, key: Any) -> Tensor:
        """NumPy's basic indexing, with positive steps."""
        items = list(key) if isinstance(key, tuple) else [key]
        gap = items.index(...) if ... in items else len(items)
        named = len([item for item in items if item is not None and item is not ...])
        items[gap : gap + 1] = [slice(None)] * (self.rank - named)
        spans: list[range] = []
        shape = []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            span = range(self.shape[len(spans)])[item]
            if isinstance(span, int):
                spans.append(range(span, span + 1))
            else:
                spans.append(span or range(0))
                shape.append(len(span))
        sizes = tuple(map(len, spans))
        if sizes == self.shape:
            return self.reshape(*shape)
        return emit(
            "slice",
            [self],
            sizes,
            start_indices=[span.start for span in spans],
            limit_indices=[span.stop for span in spans],
            strides=[span.step for span in spans],
        ).reshape(*shape)

    def defined_by(self, name: str) -> ir.OpView | None:
        owner = self.value.owner
        is_match = not isinstance(owner, ir.Block) and owner.operation.name == f"stablehlo.{name}"
        return owner if is_match else None

    def known(self) -> np.ndarray | None:
        """Its contents, if it is a constant."""
        op = self.defined_by("constant")
        return None if op is None else constant_array(op)


TensorLike = Tensor | int | float


def part_type(dtype: DType) -> DType:
    """The type of the real part."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def complex_type(dtype: DType) -> DType:
    return C128 if dtype in (F64, C128) else C64


def signed_type(dtype: DType) -> DType:
    return DTYPES[f"i{dtype.bits}"]


def unsigned_type(dtype: DType) -> DType:
    return DTYPES[f"u{dtype.bits}"]


def tensor_type(shape: Sequence[int], dtype: DType) -> ir.Type:
    return ir.RankedTensorType.get(shape, element_type(dtype))


def _attribute(value: Any) -> ir.Attribute:
    if isinstance(value, list | tuple):
        return ir.DenseI64ArrayAttr.get(list(value))
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return value


def create(
    name: str,
    operands: Iterable[Tensor],
    result_types: Sequence[ir.Type],
    regions: int = 0,
    /,
    **attributes: Any,
) -> ir.Operation:
    """Any op. Integers, flags and lists of integers become attributes."""
    return ir.Operation.create(
        name if "." in name else f"stablehlo.{name}",
        result_types,
        [operand.value for operand in operands],
        {key: _attribute(value) for key, value in attributes.items()},
        regions=regions,
    )


def emit(
    name: str,
    operands: Sequence[Tensor],
    shape: Sequence[int],
    dtype: DType | None = None,
    /,
    **attributes: Any,
) -> Tensor:
    """An op with one result, by default of the first operand's element type."""
    dtype = dtype or operands[0].dtype
    op = create(name, operands, [tensor_type(shape, dtype)], **attributes)
    return Tensor(op.result, tuple(shape), dtype)


def attributes_of(op: ir.Operation) -> dict[str, ir.Attribute]:
    return {name: op.attributes[name] for name in op.attributes}


def constant(array: np.ndarray, dtype: DType, shape: Sequence[int] | None = None) -> Tensor:
    """With a shape, `array` is one element to repeat."""
    if dtype.kind is Kind.COMPLEX:
        real, imag = (constant(part, part_type(dtype), shape) for part in (array.real, array.imag))
        return make_complex(real, imag)
    shape = array.shape if shape is None else shape
    elements = np.ascontiguousarray(array, dtype.numpy).reshape(-1)[: math.prod(shape)]
    value = ir.DenseElementsAttr.get(elements, type=element_type(dtype), shape=list(shape))
    return emit("constant", [], shape, dtype, value=value)


def full(shape: Sequence[int], value: Any, dtype: DType) -> Tensor:
    """Integers wrap, so -1 is all ones in any type."""
    return constant(np.array(value).astype(dtype.numpy), dtype, shape)


def scalar(value: Any, dtype: DType = I32) -> Tensor:
    return full((), value, dtype)


def iota(shape: Sequence[int], axis: int = 0, dtype: DType = I32) -> Tensor:
    return emit("iota", [], shape, dtype, iota_dimension=axis % len(shape))


def _align(operands: Sequence[TensorLike], *also: Shape) -> list[Tensor]:
    """Give operands one shape. Numbers take the type of the tensors, and reals become complex."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    dtype = next((x for x in tensors if x.is_complex), tensors[0]).dtype
    shapes = {*also, *(x.shape for x in tensors)}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return [
        x.astype(dtype).broadcast(shape) if isinstance(x, Tensor) else full(shape, x, dtype)
        for x in operands
    ]


def apply(name: str, *operands: TensorLike) -> Tensor:
    """An elementwise op whose result has the type of its operands."""
    aligned = _align(operands)
    return emit(name, aligned, aligned[0].shape)


def compare(direction: str, lhs: TensorLike, rhs: TensorLike) -> Tensor:
    aligned = _align([lhs, rhs])
    test = stablehlo.ComparisonDirectionAttr.get(direction)
    return emit("compare", aligned, aligned[0].shape, PRED, comparison_direction=test)


def where(test: Tensor, if_true: TensorLike, if_false: TensorLike) -> Tensor:
    """At least one of the choices must be a tensor."""
    yes, no = _align([if_true, if_false], test.shape)
    return emit("select", [test.broadcast(yes.shape), yes, no], yes.shape, yes.dtype)


def make_complex(real: TensorLike, imag: TensorLike) -> Tensor:
    parts = _align([real, imag])
    return emit("complex", parts, parts[0].shape, complex_type(parts[0].dtype))
