"""From core StableHLO to virtual VISA, through the `npu` dialect.

Each pass is the module or the package of its name, and `passes.py` has their order. The rest is
what they share:

    dialect             the IR; `syntax` and `verify` turn it into MLIR and back
    nest                a kernel's loops, which `tile` prices and `build_loops` writes out
    allocation          lifetimes, coalescing and packing, for every memory
    rates, memories     what the chip's engines and memories charge; `links` is between chips
    rough_cost, prices  quick prices, for passes that compare many alternatives
    constants, softmax  what a kernel's expression is known to compute
    trips               what a loop's registers hold on each trip
"""
