"""The JSON that goes with a custom kernel. It is checked, since a saved program may be damaged."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir
from npu_visa.dtypes import DTYPES, DType
from npu_visa.isa import MAX_RANK

T = TypeVar("T")

# The operands and the results of each action. Those after the number and the amount are chips.
_SEMAPHORE_ARITIES = {"count": (2, 1), "wait": (2, 0), "signal": (4, 0), "signal_self": (3, 0)}


class BlockSpec(NamedTuple):
    name: str
    shape: list[int]
    overhangs: list[bool]
    slots: int | None
    # Whether the body changes this input's ref, and so yields it.
    is_written: bool = False
    # Whether the author promises that no step returns to a block of this output that was left.
    is_left_for_good: bool = False


class GridConfig(NamedTuple):
    name: str
    # For each None, an operand gives the extent. These come first.
    extents: list[int | None]
    parallel: list[int]
    # The axes that `program_id` numbers: all but those that `vmap` added.
    visible: list[int]
    # How many of the other operands are tables. The rest, and the results, have a block each,
    # or else stay in HBM.
    tables: int
    blocks: list[BlockSpec | None]
    # Pairs of a result, and the table or the input whose contents it starts with.
    aliases: list[tuple[int, int]]
    written_tables: Sequence[int] = ()
    semaphores: int = 0


class End(NamedTuple):
    """One end of a DMA: an operand of the grid, or else a tensor in SRAM."""

    operand: int | None
    # It starts at the offset, plus each of these steps times an operand of the op.
    offset: int
    steps: list[int]
    strides: list[int]


class DmaConfig(NamedTuple):
    """The op takes its tensor or its chip, if any, then the ends' indices, and then extents."""

    to: End
    origin: End
    dtype: DType
    # The most that each can be, and whether an operand gives it.
    extents: list[tuple[int, bool]]


def grid_config(op: ir.Operation) -> GridConfig:
    def read(fields: Any) -> GridConfig:
        config = GridConfig(**fields | {"blocks": [b and BlockSpec(**b) for b in fields["blocks"]]})
        _check_grid(config, op)
        return config

    return _config(op, read)


def dma_config(op: ir.Operation, operands: int) -> DmaConfig:
    """Read a DMA's config. `operands` is how many tensors the grid has, counting its results."""

    def read(fields: Any) -> DmaConfig:
        ends = End(**fields["to"]), End(**fields["origin"])
        config = DmaConfig(*ends, DTYPES[fields["dtype"]], [(n, d) for n, d in fields["extents"]])
        in_hbm = [end.operand for end in ends if end.operand is not None]
        _require(bool(in_hbm) and _are_below(in_hbm, operands))
        _require(len(op.results) == (config.to.operand is None))
        for end in ends:
            _require(_are_below([end.offset, *end.steps, *end.strides], 2**62))
            _require(len(end.strides) == len(config.extents) <= MAX_RANK)
        _require(_are_below((extent for extent, _ in config.extents), 2**62))
        scalars = sum(len(end.steps) for end in ends) + sum(given for _, given in config.extents)
        _require(len(op.operands) - scalars in ((1,) if config.origin.operand is None else (0, 1)))
        return config

    return _config(op, read)


def semaphore_action(op: ir.Operation) -> str:
    def read(action: Any) -> str:
        _require((len(op.operands), len(op.results)) == _SEMAPHORE_ARITIES[action])
        return str(action)

    return _config(op, read)


def axis_config(op: ir.Operation, rank: int) -> int:
    """The axis that `program_id` or `num_programs` asks about."""
    return _config(op, range(rank).index)


def listing_config(op: ir.Operation) -> tuple[str, str]:
    """The text of a listing, and the name of its file."""

    def read(fields: Any) -> tuple[str, str]:
        _require(isinstance(fields["text"], str) and isinstance(fields["file"], str))
        return fields["text"], fields["file"]

    return _config(op, read)


def _config(op: ir.Operation, read: Callable[[Any], T]) -> T:
    try:
        return read(json.loads(op.attributes["config"].value))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise unsupported(op, "its backend_config is malformed, or does not match it") from None


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _are_below(numbers: Iterable[object], end: int) -> bool:
    return all(isinstance(number, int) and 0 <= number < end for number in numbers)


def _check_grid(config: GridConfig, op: ir.Operation) -> None:
    index, body = (region.blocks[0] for region in op.regions)
    starts, yields = (b.operations[len(b.operations) - 1].operands for b in (index, body))
    inputs = [value.type for value in op.operands][config.extents.count(None) :]
    outputs = [value.type for value in op.results]
    contents = [value.type for value in body.arguments]
    rank, tables = len(config.extents), config.tables

    _require(isinstance(config.name, str))
    _require(_are_below((n for n in config.extents if n is not None), 2**63))
    _require(_are_below(config.parallel + config.visible, rank))
    _require(_are_below([tables], len(inputs) + 1) and contents[:tables] == inputs[:tables])
    _require([value.type for value in index.arguments][rank:] == inputs[:tables])
    _require(len(index.arguments) == rank + tables)
    blocks = [block for block in config.blocks if block]
    _require(len(starts) == sum(len(block.shape) for block in blocks))
    _require(_are_below([config.semaphores], 2**20) and _are_below(config.written_tables, tables))
    given = [block for block in config.blocks[: len(inputs) - tables] if block]
    written = [*config.written_tables, *(i for i, b in enumerate(given, tables) if b.is_written)]
    state = [*(contents[i] for i in written), *contents[tables + len(given) :]]
    _require(sorted(set(written)) == written and [value.type for value in yields] == state)
    for result, operand in config.aliases:
        _require(_are_below([result], len(outputs)) and _are_below([operand], len(inputs)))
        _require(outputs[result] == inputs[operand])
    pairs = zip(config.blocks, (inputs + outputs)[tables:], strict=True)
    for position, (block, array) in enumerate([(b, array) for b, array in pairs if b], tables):
        held = contents[position]
        _require(len(block.shape) == len(block.overhangs) == array.rank)
        _require(_are_below(block.shape, 2**63) and math.prod(block.shape) == math.prod(held.shape))
        _require(held.element_type == array.element_type)
        _require(block.slots is None or (isinstance(block.slots, int) and block.slots > 0))
