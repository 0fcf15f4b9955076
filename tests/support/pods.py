"""Programs for any number of chips, which need no devices."""

import jax
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage
from libnpu._report.tally import make_report

TOPOLOGIES = {
    "ring": {"link.torus": False},
    "torus": {},
    "cube": {"link.dimensions": 3},
    "switch": {"link.switch": True},
}
_AXES = ("x", "y", "z")


def compiled(body, mesh_shape, *shards, topology="torus", target="server", dtype="f", keys=()):
    """`body` on each chip of a mesh with the axes x, y and z. Its arguments have these shapes."""
    names = _AXES[: len(mesh_shape)]
    mesh = AbstractMesh(mesh_shape, names, axis_types=(AxisType.Auto,) * len(names))
    each = jax.shard_map(body, mesh=mesh, in_specs=P(names), out_specs=P(names), check_vma=False)
    sharding = NamedSharding(mesh, P(names))
    shapes = [(mesh.size * shard[0], *shard[1:]) for shard in shards]
    arguments = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape in shapes]
    chip = libnpu.load_target(target, TOPOLOGIES[topology] | dict(keys))
    return npu_compiler.compile(stage(each, arguments, {}).module, chip)


def on_cpu(body, mesh_shape, *inputs):
    """Its outputs. These and the inputs have a first axis for the chips."""
    for name in reversed(_AXES[: len(mesh_shape)]):
        body = jax.vmap(body, axis_name=name)
    cpu = jax.devices("cpu")[0]
    given = [jax.device_put(x.reshape(*mesh_shape, *x.shape[1:]), cpu) for x in inputs]
    outputs = jax.tree.leaves(jax.jit(body)(*given))
    return [y.reshape(len(inputs[0]), *y.shape[len(mesh_shape) :]) for y in outputs]


def timed(binary, inputs=(), **options):
    _, target, launch = _runtime.launch(binary, inputs, timing_only=True, **options)
    return make_report(target, [launch])


def stand_ins(report):
    return [text.split(" simulated")[0] for text in report.assumptions if "stood for all" in text]


def shifted(x, axis):
    size = lax.axis_size(axis)
    return lax.ppermute(x, axis, [(i, (i + 1) % size) for i in range(size)])
