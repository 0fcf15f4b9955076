"""What the passes that hand out memory share: lifetimes, coalescing and packing.

`liveness` finds when each tensor is live, `moves` takes the program out of single assignment, and
`homes` coalesces the tensors that can take turns in one place. `first_fit` and `tight_fit` then
give out offsets, within the `capacities` of the memories. `timeline` has the coarser lifetimes of
what stays in SRAM from one op to the next.
"""
