"""Train the small transformer on a 2x4 mesh of NPUs in several ways, beside one chip.

The model and the step are those of train_transformer.py. Only where the arrays are put differs.
"""

import argparse
import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from train_transformer import initial_params, random_batch, train_step

import libnpu

ALL = ("data", "model")
# Tensor parallelism splits the first product of a pair by columns, and the second by rows.
BY_COLUMNS, BY_ROWS = ("qkv", "up"), ("out", "down")


def split(name, rest):
    if name in BY_COLUMNS:
        return P(rest, "model")
    return P("model", rest) if name in BY_ROWS else P(rest)


# How each spreads the batch, and the weight of a given name.
STRATEGIES = {
    "data": (P(ALL), lambda name: P()),
    "fully sharded": (P(ALL), lambda name: P(ALL)),
    "tensor": (P("data"), lambda name: split(name, None)),
    "all three": (P("data"), lambda name: split(name, "data")),
}


def train(steps, devices, strategy):
    """Yields the loss of each step."""
    mesh = Mesh(np.array(devices), ALL)
    batch_spec, spec_of = STRATEGIES[strategy]
    rng = np.random.default_rng(0)
    params = initial_params(rng)
    shardings = jax.tree.map_with_path(
        lambda path, _: NamedSharding(mesh, spec_of(path[-1].key)), params
    )
    step = jax.jit(train_step, out_shardings=(shardings, shardings, None), donate_argnums=(0, 1))
    velocity = jax.device_put(jax.tree.map(np.zeros_like, params), shardings)
    params = jax.device_put(params, shardings)
    for _ in range(steps):
        batch = jax.device_put(random_batch(rng), NamedSharding(mesh, batch_spec))
        params, velocity, loss = step(params, velocity, batch)
        yield float(loss)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4)
    args = parser.parse_args()
    os.environ.setdefault("NPU_CHIPS", "8")
    chips = jax.devices("npu")
    if len(chips) < 8:
        parser.error("the mesh needs NPU_CHIPS=8")

    runs = {"one chip": ([chips[:1]], "data")}
    runs |= {strategy: ([chips[:4], chips[4:8]], strategy) for strategy in STRATEGIES}
    print(f"{'':14}{'cycles':>10}{'exposed':>10}{'KiB a chip':>12}  losses")
    for name, (devices, strategy) in runs.items():
        with libnpu.profile() as profile:
            losses = " ".join(f"{loss:.4f}" for loss in train(args.steps, devices, strategy))
        report = profile.report
        print(
            f"{name:14}{report.cycles:>10,}{report.exposed_communication_cycles:>10,}"
            f"{report.hbm_peak_bytes // 1024:>12,}  {losses}"
        )


if __name__ == "__main__":
    main()
