"""How many times as long an estimate takes where DRAM has structure, in CPU time."""

import time
import timeit
from functools import partial

import dram
import jax
import jax.numpy as jnp
import models

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage

CHIPS = {"server": "hbm2", "edge": "lpddr4", "mesh": "hbm2", "laptop": "lpddr4"}
tensor = jax.ShapeDtypeStruct
PROGRAMS = {
    "prefill": models.llama_8b(2, 1, 1024),
    "decode": models.llama_8b(2, 1, 1, context=1024),
    "conv net": models.conv_net(4, 96, [32, 64, 128], jnp.bfloat16),
    "lookup": (lambda x, i: x[i], (tensor((10**6, 64), jnp.bfloat16), tensor((10**5,), jnp.int32))),
}


def seconds(module, target):
    """To compile, and to simulate."""
    start = time.process_time()
    binary = npu_compiler.compile(module, target)
    compiling = time.process_time() - start
    run = partial(_runtime.run, binary, timing_only=True)
    return compiling, min(timeit.repeat(run, timer=time.process_time, number=1, repeat=2))


if __name__ == "__main__":
    libnpu.estimate(jnp.sin, tensor((8,), jnp.float32))  # So that no case pays for the imports.
    for name, (fn, shapes) in PROGRAMS.items():
        module = stage(fn, shapes, {}).module
        for chip, part in CHIPS.items():
            banked = libnpu.load_target(chip, dram.memory_of(part))
            flat = libnpu.load_target(banked, {"hbm.channels": 0})
            before, after = seconds(module, flat), seconds(module, banked)
            print(
                f"{name:9}{chip:7} {sum(before):5.2f} s, {sum(after) / sum(before):.2f}x; "
                f"simulating alone {before[1]:.3f} s, {after[1] / before[1]:.2f}x",
                flush=True,
            )
