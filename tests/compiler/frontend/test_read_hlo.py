import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forks import Fork

import npu_compiler
from npu_compiler import CompileError, isolation, mlir
from npu_compiler.frontend.load import load
from npu_compiler.options import Options
from npu_compiler.partition import partitions_of
from npu_visa import binary
from npu_visa.target import load_target

NEGATE = """HloModule m
ENTRY main {
  x = f32[2] parameter(0)
  ROOT y = f32[2] negate(x)
}"""
SUM = """sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
"""


@pytest.fixture
def forked(monkeypatch):
    monkeypatch.setattr(isolation, "Child", Fork)


def proto_of(text):
    return mlir.xla_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def entry(*lines, header=""):
    return f"HloModule m{header}\n{SUM}ENTRY main {{\n" + "\n".join(lines) + "\n}"


@pytest.mark.parametrize("stage", ["lowered", "compiled"])
def test_what_jax_prints(front, forked, normal, stage):
    def function(x, w):
        h = jax.lax.fori_loop(0, 3, lambda i, h: h * 1.5 + i, jax.nn.gelu(x @ w))
        h = jax.lax.cond(h[0, 0] > 0, jnp.sin, jnp.sort, h)
        image = jax.lax.conv(x[None, None], w[None, None, :3, :2], (1, 2), "SAME")
        picked = x.at[h.argmax(0)].add(1), jax.lax.top_k(x, 2)[0], jnp.cumsum(x, 0)
        return jax.nn.softmax(h.T), x.T.reshape(-1) + 1, image, *picked

    arguments = normal(8, 16), normal(16, 4)
    lowered = jax.jit(function, donate_argnums=0).lower(*arguments)
    text = lowered.as_text("hlo") if stage == "lowered" else lowered.compile().as_text()
    assert front.transform(text)[1].signature.arguments[0].donated
    for got, want in zip(front.run(text, *arguments), jax.jit(function)(*arguments), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [NEGATE.partition("\n")[2], SUM + NEGATE.partition("\n")[2], f"\n// A note.\n/* */ {NEGATE}"],
    ids=["no header", "a computation first", "comments"],
)
def test_text_as_people_write_it(front, forked, text):
    saved = text.replace("\n", "\r\n").encode("utf-16")
    assert front.run(saved, np.float32([1, 2]))[0].tolist() == [-1, -2]


X = np.arange(24, dtype=np.float32).reshape(4, 6)
# Tiles of 2 by 4 pad each row to 8.
TILED = np.pad(X, [(0, 0), (0, 2)]).reshape(2, 2, 2, 4).transpose(0, 2, 1, 3)


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [
        ("{0,1}", "f32[24]{0}", X.T.ravel()),
        ("{1,0}", "f32[3,4,2]{0,2,1}", X.reshape(4, 2, 3).transpose(2, 0, 1)),
        ("{1,0}", "u8[96]{0}", X.view(np.uint8).ravel()),
        ("{1,0}", "s64[12]{0}", X.view(np.int64).ravel()),
        ("{1,0:T(2,4)}", "f32[32]{0}", TILED.ravel()),
        ("{1,0:T(2,4)}", "f32[1,4,6]{2,1,0:T(2,4)}", X[None]),
        ("{1,0:T(2,4)}", "f32[8,3]{1,0:T(2,4)}", TILED.reshape(8, 4)[:, :3]),
        ("{1,0:T(2,4)(2,1)}", "f32[32]{0}", TILED.swapaxes(2, 3).ravel()),
    ],
)
def test_a_bitcast_follows_its_layouts(front, forked, source, result, expected):
    copy = f"c = f32[4,6]{source} copy(x)"
    text = entry("x = f32[4,6] parameter(0)", copy, f"ROOT y = {result} bitcast(c)")
    np.testing.assert_array_equal(front.run(text, X)[0], expected)


def test_tuples_donation_and_asynchronous_ops(front, forked):
    text = entry(
        "p = (f32[2], (f32[3], f32[2])) parameter(0)",
        "x = f32[2] get-tuple-element(p), index=0",
        "copying = (f32[2], f32[2], u32[]) copy-start(x)",
        "copied = f32[2] copy-done(copying)",
        "adding = f32[2] all-reduce-start(copied), to_apply=sum",
        "added = f32[2] all-reduce-done(adding)",
        "gathering = (f32[2], f32[2]) all-gather-start(added), dimensions={0}",
        "gathered = f32[2] all-gather-done(gathering)",
        "t = token[] after-all()",
        "after = f32[2] add-dependency(gathered, t)",
        "y = f32[2] negate(after)",
        "ROOT r = (f32[2]) tuple(y)",
        header=", input_output_alias={ {0}: (0, {1, 1}, may-alias) }",
    )
    arguments = front.transform(text)[1].signature.arguments
    assert [argument.donated for argument in arguments] == [False, False, True]
    x = np.float32([1, 2])
    assert front.run(text, x, np.zeros(3, np.float32), x * 0)[0].tolist() == [-1, -2]


SHARDED = "x = f32[8] parameter(0), sharding={devices=[4]<=[4]}"
REDUCED = "x = f32[8] parameter(0)\nROOT y = f32[8] all-reduce(x), to_apply=sum, replica_groups="
GLOBAL = ", channel_id=1, use_global_device_ids=true"


@pytest.mark.parametrize(
    ("text", "replicas", "partitions", "is_split"),
    [
        (entry(SHARDED), 1, 4, False),
        (entry(SHARDED).replace("main", "main_spmd"), 1, 4, True),
        (entry(REDUCED + "{{0,1},{2,3}}"), 4, 1, True),
        (entry(REDUCED + "[2,3]<=[6]" + GLOBAL), 1, 6, True),
        (entry(REDUCED + "mesh['a'=2,'b'=4] {'b'}" + GLOBAL), 1, 8, True),
    ],
    ids=["sharded", "partitioned", "replicas", "iota groups", "mesh groups"],
)
def test_chips_are_counted_where_no_header_does(forked, text, replicas, partitions, is_split):
    with mlir.context():
        module = load(proto_of(text), Options())
        counts = [module.operation.attributes[f"mhlo.num_{x}"] for x in ("replicas", "partitions")]
        assert [count.value for count in counts] == [replicas, partitions]
        assert partitions_of(module) == (1 if is_split else partitions)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("mesh['a'=2,'b'=3] {'a'}", [[0, 3], [1, 4], [2, 5]]),
        ("mesh['a'=2,'b'=2], device_ids=(3,1,0,2) {'b'}", [[3, 1], [0, 2]]),
        ("mesh['a'=2,'b'=3], device_ids=([3,2]T(1,0)) {'b'}", [[0, 2, 4], [1, 3, 5]]),
        ("mesh['a'=2,'b'=4] {'b':(1)2,'a'}", [[0, 4, 2, 6], [1, 5, 3, 7]]),
    ],
)
def test_groups_along_a_mesh_keep_its_order(forked, groups, expected):
    with mlir.context():
        module = load(entry(REDUCED + groups + GLOBAL).encode(), Options())
        assert f"replica_groups = dense<{expected}>" in str(module)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (entry("ROOT c = f32[20] constant({...})"), "constant on line 8 were left out"),
        (entry("ROOT c = (f32[], f32[20]) constant((1, { ... }))"), "large_constants"),
        (NEGATE.replace("negate", "negat"), "cannot parse the HLO: line 4: .*negat"),
        (NEGATE[:-1], "cannot parse the HLO: line 5"),
        (NEGATE.replace("y = f32[2]", "y = f32[3]"), "the HLO is not valid"),
        (proto_of(NEGATE)[:-9], "the HLO is damaged or cut short"),
        (b"\n\x05jit_f\x12\x04main", "the HLO is damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_hlo_is_a_one_line_error(front, forked, program, message):
    with pytest.raises(CompileError, match=message) as error:
        front.transform(program)
    assert "\n" not in str(error.value)


def test_hlo_that_aborts_xla_ends_only_the_child(front, capfd):
    text = NEGATE.replace("f32[2] negate(x)", "get-tuple-element(x), index=5")
    with pytest.raises(CompileError, match="the HLO"):
        front.transform(text.replace("ROOT y = ", "ROOT y = f32[2] "))
    assert capfd.readouterr() == ("", "")


def test_sharded_hlo_is_split_as_its_stablehlo_is(forked):
    mesh = jax.sharding.AbstractMesh((2, 2), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)
    x, w = (
        jax.ShapeDtypeStruct(shape, np.float32, sharding=jax.NamedSharding(mesh, spec))
        for shape, spec in (((8, 16), jax.P("b", "a")), ((16, 4), jax.P("a")))
    )
    lowered = jax.jit(lambda x, w: (x @ w).T + 1).trace(x, w).lower(lowering_platforms=("tpu",))
    programs = [
        binary.decode_signature(npu_compiler.compile(text, load_target("tiny")))
        for text in (lowered.as_text("hlo"), lowered.as_text())
    ]
    assert [program.target.chips for program in programs] == [4, 4]
    ours, theirs = ([buffer.shape for buffer in program.buffers[:3]] for program in programs)
    assert ours == theirs and ours[:2] == [(4, 8), (8, 4)]
