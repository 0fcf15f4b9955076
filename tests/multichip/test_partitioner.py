"""What XLA's partitioner gets wrong, or aborts on, against the same program on one chip."""

import os
import resource
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import npu_compiler
from libnpu import _runtime, load_target
from npu_compiler import child, partition
from npu_compiler.run_partitioner import PartitionerCrash, Settings, run_partitioner
from npu_visa import binary

ROWS = lax.GatherDimensionNumbers((1,), (0,), (0,))
TO_ROWS = lax.ScatterDimensionNumbers((1,), (0,), (0,))


def count_up(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.fixture
def mesh(chips):
    return Mesh(np.array(chips[:4]).reshape(2, 2), ("x", "y"))


@pytest.fixture
def check(mesh):
    """`function(shard, *args)` must give the same whether or not `shard` splits an array's rows."""

    def run(function, *args):
        def shard(x, axes=("x", "y")):
            return lax.with_sharding_constraint(x, NamedSharding(mesh, P(axes)))

        placed = jax.device_put(args, NamedSharding(mesh, P()))
        got = jax.jit(function, static_argnums=0)(shard, *placed)
        wanted = jax.jit(function, static_argnums=0)(lambda x, axes=None: x, *args)
        jax.tree.map(np.testing.assert_array_equal, got, wanted)

    return run


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(partition.shardings, "has_partial_sums", lambda module: True)


@pytest.fixture(params=[True, False], ids=["shardy", "gspmd"])
def either_partitioner(request):
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", request.param)
    yield
    jax.config.update("jax_use_shardy_partitioner", before)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "uint64"])
def test_indices_of_every_type_and_range(check, no_fallback, dtype):
    def function(shard, x, indices):
        x = shard(x)
        results = [
            lax.gather(x, indices, ROWS, (1, 2), mode="promise_in_bounds"),
            lax.scatter_add(x, indices, x[:4], TO_ROWS, mode="drop"),
        ]
        for start in indices[:, 0]:
            # The primitives, as JAX's functions would count a negative start from the end.
            part = lax.dynamic_slice_p.bind(x, start, start, slice_sizes=(8, 2))
            results += [shard(part), lax.dynamic_update_slice_p.bind(x, -x[:1], start, start)]
        return results

    limits = np.iinfo(dtype)
    indices = np.array([[limits.min], [77], [limits.max // 2 + 4], [limits.max]], dtype)
    with jax.enable_x64(limits.bits == 64):
        check(function, count_up(302, 2), indices)


@pytest.mark.parametrize("fold", ["add", "mul", "min", "max"])
def test_the_padding_of_uneven_updates_is_not_scattered(check, no_fallback, fold):
    def function(shard, x, indices, updates):
        few = getattr(shard(x, "x").at[indices[:1]], fold)(shard(updates[:1], "x"))
        return few, getattr(shard(x, "y").at[shard(indices, "x")], fold)(shard(updates, "x") + 1)

    check(function, count_up(14) - 9 * (fold == "max"), np.arange(1, 14, 2), count_up(7) + 1)


def test_an_initial_value_counts_once(check, no_fallback):
    def function(shard, x, init):
        x = shard(x)
        return (
            lax.reduce(x, init, lax.add, (0,)),
            lax.reduce((x, x), (init, init), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0,)),
            lax.reduce(x > 2, True, lax.bitwise_xor, (0,)),
            lax.reduce_window(x, init, lax.add, (3,), (2,), [(2, 1)]),
        )

    check(function, count_up(7), np.float32(3))


def test_padding_and_long_strides(check, no_fallback):
    def function(shard, x, y):
        edges = [(-2, -2, 2), (-3, 0, 0), (0, -1, 0), (-1, 0, 0), (0, -3, 0), (-6, 5, 0)]
        pads = [lax.pad(shard(x), -1.0, [each]) for each in edges]
        rolled = jnp.concatenate(pads[1:3]) + jnp.concatenate(pads[3:5])
        pads.append(lax.pad(shard(jnp.tile(x, 2), None), -1.0, [(0, 5, 2)]))
        return [*map(shard, pads), rolled, shard(lax.slice(shard(y), [2], [3], [3]))]

    check(function, count_up(4), count_up(3))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (2, 2)])
def test_the_gradient_of_pooling(check, no_fallback, size, stride):
    def function(shard, x):
        def total(x):
            return lax.reduce_window(x, -np.inf, lax.max, (size,), (stride,), "SAME").sum()

        return shard(jax.grad(total)(shard(x)))

    check(function, count_up(13) * 5 % 13)


def test_the_gradient_of_a_filter_is_summed_once(check, no_fallback, either_partitioner):
    def function(shard, image, weights):
        def total(weights):
            y = lax.conv(image[None, None], weights, (2, 1), "SAME")
            return (shard(y[0, 0], "x") ** 2).sum()

        return jax.grad(total)(weights)

    check(function, count_up(9, 9), count_up(1, 1, 1, 2))


def test_what_still_aborts_is_computed_whole(check, mesh, either_partitioner, capfd):
    """The convolution's negative padding fails one of XLA's checks."""
    calls = []

    def function(shard, x):
        image = shard(x)[None, None]
        y = lax.conv_general_dilated(image, image[..., :3], (1,), [(-1, 3)], (2,))[0, 0]
        jax.debug.callback(calls.append, y.sum())
        sums = jax.shard_map(jnp.cumsum, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
        is_split = shard(x) is not x
        return shard(y), sums(x) if is_split else x.reshape(2, -1).cumsum(1).ravel()

    check(function, count_up(16))
    jax.effects_barrier()
    assert len(calls) == 2
    assert calls[0] == calls[1]
    assert not capfd.readouterr().err


def module_text(attributes="", tiles="[2]0,1"):
    sharding = f'mhlo.sharding = "{{devices={tiles}}}"'
    return f"""module attributes {{{attributes}}} {{
      func.func @main(%x: tensor<4xf32> {{{sharding}}}) -> tensor<4xf32> {{
        %y = stablehlo.negate %x : tensor<4xf32>
        return %y : tensor<4xf32> }} }}"""


def compile_text(text):
    return npu_compiler.compile(text, load_target("tiny"))


def ignored_in(text):
    return binary.decode(compile_text(text)).ignored


def crash_in_place_of(monkeypatch, calls):
    crashes = iter(range(calls))

    def run(*arguments):
        if next(crashes, None) is not None:
            raise PartitionerCrash("it ended with signal 6")
        return run_partitioner(*arguments)

    monkeypatch.setattr(partition, "run_partitioner", run)


def test_shardings_that_are_dropped_are_listed(monkeypatch):
    assert ignored_in(module_text()) == []
    (note,) = ignored_in(module_text("mhlo.num_partitions = 1 : i32"))
    assert "over 2 devices are ignored" in note
    crash_in_place_of(monkeypatch, 1)
    (note,) = ignored_in(module_text())
    assert "whole arrays" in note
    assert "signal 6" in note


def test_a_second_crash_is_the_partitioners_fault(monkeypatch):
    crash_in_place_of(monkeypatch, 2)
    with pytest.raises(npu_compiler.CompileError, match=r"a fault in XLA's partitioner.*signal 6"):
        compile_text(module_text())


def test_the_shardings_give_the_count():
    x = count_up(2, 2)
    np.testing.assert_array_equal(_runtime.run(compile_text(module_text()), [x]).outputs[0], -x)
    with pytest.raises(npu_compiler.CompileError, match="4 partitions, but is sharded over 2"):
        compile_text(module_text("mhlo.num_partitions = 4 : i32"))


def test_the_child_keeps_no_threads_of_a_finished_program():
    child.close_idle()
    settings = Settings(256, uses_shardy=False, open_arguments=[False], open_results=[False])
    text = """func.func @main(%x: tensor<256xf32> {mhlo.sharding = "{devices=[256]<=[256]}"})
        -> tensor<256xf32> { return %x : tensor<256xf32> }"""
    assert run_partitioner(text.encode(), settings)
    with child.borrowed() as process:
        assert len(process.call(os.listdir, "/proc/self/task")) < 256


def test_a_folder_that_cannot_be_made_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(OSError, match=r"temporary files.*TMPDIR"):
        compile_text(module_text(tiles="[4]0,1,2,3"))


def test_a_dump_that_is_cut_short_is_named():
    with child.borrowed() as process:
        process.call(child.lower_limit, resource.RLIMIT_FSIZE, 200)
        limited = process.call(os.getpid)
    text = module_text(tiles="[4]3,2,1,0")
    with pytest.raises(OSError, match=r"temporary files.*File too large"):
        compile_text(text)
    assert compile_text(text)
    with child.borrowed() as process:
        assert process.call(os.getpid) != limited
