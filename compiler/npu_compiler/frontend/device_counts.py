"""How many replicas and partitions a module has, which its attributes say."""

from __future__ import annotations

import operator

from npu_compiler.errors import CompileError
from npu_compiler.frontend.attributes import value_of
from npu_compiler.mlir import ir
from npu_visa.target import KEYS

REPLICAS, PARTITIONS = "mhlo.num_replicas", "mhlo.num_partitions"
# Marks a module that is the program of one partition already.
PARTITIONED = "npu.partitioned"


def count_of(module: ir.Module, name: str, given: int | None = None) -> int:
    """Where the module has just one, the count that the compile options give settles it."""
    try:
        stated = operator.index(value_of(module.operation, name, 1))
    except (AttributeError, TypeError):
        raise CompileError(f"the program's {name} is not an integer") from None
    check_chip_count(stated)
    check_chip_count(given or 1)
    if given and stated not in (1, given):
        what = name.removeprefix("mhlo.num_")
        raise CompileError(f"the program has {stated} {what}, but its compile options say {given}")
    return given or stated


def set_count(module: ir.Module, name: str, count: int) -> None:
    check_chip_count(count)
    module.operation.attributes[name] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), count)


def check_chip_count(count: int) -> None:
    if count < 0:
        raise CompileError(f"the program cannot have {count} chips")
    if count > (limit := KEYS["chips"].maximum):
        raise CompileError(f"the program has {count} chips, and the most is {limit}")
