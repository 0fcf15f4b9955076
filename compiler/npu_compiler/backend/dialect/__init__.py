"""The `npu` dialect, as Python objects.

`values` and `op` are common to its two levels. `kernel` and `graph` are the core of the first, and
`scheduled` is the second. `grid` and `steps` hold Pallas kernels, and `sort`, `scatter_rows`,
`ragged_dot` and `collective` the ops that no kernel can express.
"""
