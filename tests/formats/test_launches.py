"""What the first release saved of compiled programs still runs. Never edit `launches_v1/`.

`triple.executable` is the plugin's part of a serialised executable of `3 * x + 1`, for `tiny`.
`callback.npu` and `callback.npz` are from `npu profile --save`. That program adds 1 to [0, 1, 2],
has the host square the result, and adds 1 again.
"""

from pathlib import Path

import jax
import numpy as np

from libnpu.cli import main

FOLDER = Path(__file__).with_name("launches_v1")


def test_a_serialised_executable_runs(npu):
    x = jax.device_put(np.int32([0, 1, 2]), npu)
    # JAX puts a header of its own first. This one is of another program with the same types.
    other = jax.jit(lambda x: -x).lower(x).compile().runtime_executable()
    header = npu.client.serialize_executable(other).partition(b"NPUEXEC")[0]
    stored = (FOLDER / "triple.executable").read_bytes()
    (y,) = npu.client.deserialize_executable(header + stored, [npu], None).execute([x])
    np.testing.assert_array_equal(y, [1, 4, 7])


def test_a_saved_launch_replays_with_what_the_host_replied(tmp_path):
    result = tmp_path / "y.npy"
    options = [f"--inputs={FOLDER / 'callback.npz'}", f"--outputs={result}", "--check"]
    assert main(["run", str(FOLDER / "callback.npu"), *options]) == 0
    np.testing.assert_array_equal(np.load(result), [2, 5, 10])
