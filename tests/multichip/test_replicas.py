"""Replicas that the compile options ask for, and transfers between chips."""

import jax
import numpy as np
import pytest
from jax._src import compiler
from jax._src.lib import xla_client
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import npu_compiler
from libnpu import _runtime, load_target

X, TOKEN = "tensor<1xui32>", "!stablehlo.token"
SUM = f"""%y = "stablehlo.cross-replica-sum"(%x) {{replica_groups = dense<> : tensor<0x0xi64>}}
    : ({X}) -> {X}"""
ID = f"""%id = stablehlo.replica_id : tensor<ui32>
    %y = stablehlo.reshape %id : (tensor<ui32>) -> {X}"""
DOUBLE = f"%y = stablehlo.add %x, %x : {X}"
ROUTE = """{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
    is_host_transfer = false, source_target_pairs = dense<[[0, 1], [1, 2]]> : tensor<2x2xi64>}"""
SEND = f'%sent = "stablehlo.send"(%x, %token) {ROUTE} : ({X}, {TOKEN}) -> {TOKEN}'
RECV = f'%y, %done = "stablehlo.recv"(%token) {ROUTE} : ({TOKEN}) -> ({X}, {TOKEN})'


def module(body, **counts):
    attributes = ", ".join(f"mhlo.num_{what} = {count} : i32" for what, count in counts.items())
    return f"""module attributes {{{attributes}}} {{ func.func @main(%x: {X}) -> {X} {{
        %token = stablehlo.create_token : {TOKEN}
        {body}
        return %y : {X} }} }}"""


def launch(text, devices):
    """With a row of devices for each replica. Chip i is given i + 1."""
    grid = np.array(devices)
    options = compiler.get_compile_options(*grid.shape, grid)
    flat = xla_client.DeviceList(tuple(grid.flat))
    program = flat[0].client.compile_and_load(text, flat, options)
    sharding = NamedSharding(Mesh(grid.ravel(), "x"), P("x"))
    x = jax.device_put(np.arange(1, grid.size + 1, dtype=np.uint32), sharding)
    (shards,) = program.execute_sharded([x]).disassemble_into_single_device_arrays()
    return [shard.item() for shard in shards]


def replicas(chips, count):
    return [[chip] for chip in chips[:count]]


def test_the_options_set_the_replicas(chips, monkeypatch, tmp_path):
    monkeypatch.setenv("NPU_CACHE", str(tmp_path))  # Its key must tell the counts apart.
    assert launch(module(SUM), replicas(chips, 2)) == [3, 3]
    assert launch(module(SUM), replicas(chips, 3)) == [6, 6, 6]
    assert launch(module(ID, replicas=1), replicas(chips, 3)) == [0, 1, 2]
    assert launch(module(DOUBLE), replicas(chips, 3)) == [2, 4, 6]


def test_options_that_disagree_with_the_module(chips):
    with pytest.raises(RuntimeError, match="has 4 replicas, but its compile options say 2"):
        launch(module(SUM, replicas=4), replicas(chips, 2))
    with pytest.raises(RuntimeError, match="has 4 partitions, but its compile options say 2"):
        launch(module(DOUBLE, partitions=4), [chips[:2]])


def test_replicas_of_partitions_must_be_independent(chips):
    assert launch(module(DOUBLE), [chips[:2], chips[2:4]]) == [2, 4, 6, 8]
    with pytest.raises(RuntimeError, match="2 replicas of 2 partitions"):
        launch(module(ID), [chips[:2], chips[2:4]])


def test_so_must_those_that_the_module_states(chips):
    counts = {"replicas": 2, "partitions": 2}
    assert launch(module(DOUBLE, **counts), [chips[:2], chips[2:4]]) == [2, 4, 6, 8]
    with pytest.raises(npu_compiler.CompileError, match="2 replicas of 2 partitions"):
        npu_compiler.compile(module(ID, **counts), load_target("tiny"))


def test_a_send_crosses_a_link():
    binary = npu_compiler.compile(module(f"{SEND}\n{RECV}", replicas=3), load_target("tiny"))
    run = _runtime.run(binary, [np.uint32([[5], [6], [7]])], check=True)
    assert run.outputs[0].tolist() == [[0], [5], [6]]
    assert run.report.links


@pytest.mark.parametrize(
    ("body", "name"), [(f"{RECV}\n{SEND}", "send"), (f"{SEND}\n{DOUBLE}", "send"), (RECV, "recv")]
)
def test_a_transfer_with_no_match_is_refused(body, name):
    with pytest.raises(npu_compiler.CompileError, match=f"stablehlo.{name} .*between chips"):
        npu_compiler.compile(module(body, replicas=3), load_target("tiny"))
