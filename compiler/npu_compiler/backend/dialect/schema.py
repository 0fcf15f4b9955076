"""How an op's class says what its fields are. `syntax` derives the op's text from these.

A field that has none of these marks is an attribute, or an operand if it holds a value.
"""

from __future__ import annotations

import enum
from typing import Annotated, NamedTuple, TypeVar

T = TypeVar("T")


class Mark(enum.Enum):
    # The op writes it. It is an operand if it exists already, as a variable or a placed tensor.
    RESULT = "result"
    ARGUMENT = "block argument"
    # Both of those at once.
    CARRIED = "result and block argument"
    # The op is an expression, and its own result. This field is that result's element type.
    ELEMENT_TYPE = "result's type"
    # These expressions and all that they use make up the op's region.
    ROOTS = "region"
    # Each item is an op at the start of the region.
    DECLARATIONS = "declarations"
    # It can be worked out again, and is left out of the text.
    DERIVED = "derived"


class AtLeast(NamedTuple):
    minimum: int


Result = Annotated[T, Mark.RESULT]
Argument = Annotated[T, Mark.ARGUMENT]
Carried = Annotated[T, Mark.CARRIED]
ElementType = Annotated[T, Mark.ELEMENT_TYPE]
Roots = Annotated[T, Mark.ROOTS]
Declarations = Annotated[T, Mark.DECLARATIONS]
Derived = Annotated[T, Mark.DERIVED]

Natural = Annotated[int, AtLeast(0)]
Positive = Annotated[int, AtLeast(1)]
