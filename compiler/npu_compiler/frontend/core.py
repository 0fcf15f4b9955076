"""The core of StableHLO: all that the frontend leaves, and all that the backend lowers.

Besides being listed here, an op of the core has static shapes and no complex numbers or tuples, and

- `compare` is not TOTALORDER, and `power` is on floats;
- `reduce` and `reduce_window` have one operand, and a region that is one op of `FOLDS`;
- the region of a `scatter` is elementwise;
- a `sort` is marked `npu.is_total`: its comparator is elementwise, captures only constants, ties
  only equal elements, and puts last an element whose operands are all the greatest of their types;
- an `optimization_barrier` that is marked `npu.memory` moves its operands to that memory;
- `npu.ragged_dot` is our own, which `rules/ragged_dot.py` describes;
- a token goes from `create_token` straight to a `send` or `recv`. These happen in program order.
"""

from npu_compiler.elementwise import ELEMENTWISE


def qualified(names: str) -> frozenset[str]:
    """Op names, separated by spaces. One that names no dialect is StableHLO's."""
    return frozenset(name if "." in name else f"stablehlo.{name}" for name in names.split())


FOLDS = qualified("add multiply maximum minimum and or xor")
MOVEMENT = qualified(
    """broadcast_in_dim reshape transpose slice reverse pad concatenate dynamic_slice
    dynamic_update_slice gather"""
)
CONTROL = qualified("while case if optimization_barrier return func.return")
# Our own, which `rules/collectives.py` describes.
ACROSS_CHIPS = qualified(
    "npu.chip_id npu.all_gather npu.all_reduce npu.all_to_all npu.permute npu.reduce_scatter"
)
CORE = (
    ELEMENTWISE
    | MOVEMENT
    | CONTROL
    | ACROSS_CHIPS
    | qualified(
        """constant iota bitcast_convert scatter dot_general convolution reduce reduce_window
        sort create_token send recv npu.ragged_dot"""
    )
)
# The kernels that authors write. They arrive as custom calls of these names, and stay as ops.
GRID = "npu.grid"
CUSTOM_KERNELS = qualified(f"{GRID} npu.program_id npu.num_programs npu.dma npu.semaphore npu.visa")
# Not of the core. These outlast decomposition, and go when types are flattened.
COMPOUND = qualified("complex real imag tuple get_tuple_element after_all")
