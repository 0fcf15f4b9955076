"""A program at a limit compiles and runs, and one beyond it is refused by name."""

import itertools

import numpy as np
import pytest

import npu_compiler
from libnpu import _runtime
from npu_compiler import CompileError, Options, mlir
from npu_visa.target import load_target

TINY = load_target("tiny")
F = "tensor<f32>"


def function(name, body, t=F):
    return f"func.func @{name}(%x: {t}) -> {t} {{\n{body}\nreturn %y : {t} }}\n"


def calls(depth, fan_out=1):
    def calling(name, callee):
        values = ["%x", *(f"%v{i}" for i in range(1, fan_out)), "%y"]
        lines = (f"{y} = call @{callee}({x}) : ({F}) -> {F}" for x, y in itertools.pairwise(values))
        return function(name, "\n".join(lines))

    names = ["main", *(f"f{i}" for i in range(depth))]
    last = function(names[-1], f"%y = stablehlo.negate %x : {F}")
    return "".join(map(calling, names, names[1:])) + last


def branches(depth):
    body = f"%y{depth} = stablehlo.negate %x : {F}"
    for i in reversed(range(depth)):
        body = f"""%y{i or ""} = "stablehlo.if"(%p) ({{ {body}
            stablehlo.return %y{i + 1} : {F} }}, {{ stablehlo.return %x : {F} }})
            : (tensor<i1>) -> {F}"""
    return function("main", f"%p = stablehlo.compare EQ, %x, %x : ({F}, {F}) -> tensor<i1>\n{body}")


def tuples(depth, width=1):
    aliases = f"!t0 = {F}\n"
    lines = [f"%t0 = stablehlo.negate %x : {F}"]
    for i in range(depth):
        aliases += f"!t{i + 1} = tuple<{', '.join([f'!t{i}'] * width)}>\n"
        lines.append(f"%t{i + 1} = stablehlo.tuple {', '.join([f'%t{i}'] * width)} : !t{i + 1}")
    return aliases + function("main", "\n".join([*lines, f"%y = stablehlo.negate %x : {F}"]))


def brackets(depth):
    nested = "[" * (depth - 2) + '"]"' + "]" * (depth - 2)
    return function("main", f"%y = stablehlo.negate %x {{a = {nested}}} : {F} // {'(' * 999}")


def axes(rank, extent=1):
    t = f"tensor<{f'{extent}x' * rank}f32>"
    body = f"""%0 = stablehlo.broadcast_in_dim %x, dims = [] : ({F}) -> {t}
        %1 = stablehlo.negate %0 : {t}
        %2 = stablehlo.slice %1 [{", ".join(["0:1"] * rank)}] : ({t}) -> tensor<{"1x" * rank}f32>
        %y = stablehlo.reshape %2 : (tensor<{"1x" * rank}f32>) -> {F}"""
    return function("main", body)


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (calls, 128, "calls nest more than 128 deep"),
        (branches, 64, "branches nest more than 64 deep"),
        (tuples, 64, "tuples nest more than 64 deep"),
        (brackets, 512, "brackets nest more than 512 deep"),
        (axes, 64, "65 axes, and the most is 64"),
    ],
)
def test_nesting_and_rank(make, limit, message):
    (result,), _ = _runtime.run(npu_compiler.compile(make(limit), TINY), [np.float32(3)])
    assert result == -3
    with pytest.raises(CompileError, match=message):
        npu_compiler.compile(make(limit + 1), TINY)


KERNEL_CALL = (
    f"%y = stablehlo.custom_call @npu.grid(%x) {{called_computations = [@main]}} : ({F}) -> {F}"
)
LOCATIONS = '#l0 = loc("a")\n' + "".join(
    f"#l{i + 1} = loc(callsite(#l{i} at #l0))\n" for i in range(2000)
)


def doubling(first, form):
    """Sixty aliases, each of which names the one before twice."""
    return f"#a0 = {first} " + "".join(f"#a{i + 1} = {form.format(f'#a{i}')} " for i in range(60))


def having(attribute):
    return function("main", f"%y = stablehlo.abs %x {{a = {attribute}}} : {F}")


SPARSE = "%c = stablehlo.constant sparse<[[0]], [1.0]> : tensor<1000000000000xf32>"


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (calls(60, fan_out=2), "more than 5,000,000 ops"),
        (calls(2000), "calls nest"),
        (tuples(60, width=2), "!t13 expands to more than 10,000 aliases"),
        (doubling("1", "[{0},\n{0}]") + having("#a60"), "#a19 expands to more than 1,000,000"),
        (doubling('loc("a")', "loc(callsite({0} at {0}))") + having(1), "attribute #a19 expands"),
        (having(f"affine_map<(d) -> ({'-' * 10**6}d)>"), "more than 512 operators"),
        (having(f"affine_set<(d) : (d >= 0, {'-' * 10**6}d >= 0)>"), "512 operators"),
        (having(f"tensor<{'1x' * 10**5}f32>"), "more than 64 axes"),
        (function("main", f"{SPARSE}\n%y = stablehlo.abs %x : {F}"), "at most 1,073,741,824 bytes"),
        ('sdy.mesh @m = <["a"=2000000000]>\n' + having(1), "2000000000 chips"),
        (f"module attributes {{mhlo.num_replicas = -3}} {{{having(1)}}}", "cannot have -3 chips"),
        (brackets(10**5), "brackets nest"),
        (axes(2, extent=2**40), "more than 4,503,599,627,370,496 elements"),
        (function("main", KERNEL_CALL), "@main calls itself"),
        (function("main", KERNEL_CALL.replace("@main", "@f")), "@f has no body"),
        (LOCATIONS + function("main", f"%y = stablehlo.abs %x : {F} loc(#l2000)"), "too deeply"),
        (function("main", f'%y = stablehlo.abs %x : {F} loc("\\FF")'), "not UTF-8"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_what_would_never_finish_or_would_crash(program, message):
    with pytest.raises(CompileError, match=message):
        npu_compiler.compile(program, TINY)


@pytest.mark.parametrize("value", ['loc("a")', "#at", '[1, {b = loc(fused["a", #at])}]'])
@pytest.mark.parametrize("is_bytecode", [False, True])
def test_a_location_as_the_value_of_an_attribute(value, is_bytecode):
    program = f"""#at = loc("a":1:2)
    func.func @main(%x: {F} {{a.b = {value}}}) -> {F} {{ return %x : {F} }}"""
    if is_bytecode:
        with mlir.context():
            program = mlir.bytecode_of(mlir.ir.Module.parse(program))
    with pytest.raises(CompileError, match="an attribute whose value is a location"):
        npu_compiler.compile(program, TINY, Options(file_name="f"))


def test_a_name_or_a_string_that_looks_like_a_location():
    program = function("loc", f'%y = stablehlo.abs %x {{a = "loc(unknown)"}} : {F}')
    assert npu_compiler.compile(program, TINY)


def test_the_longest_affine_map_fits_the_stack():
    assert npu_compiler.compile(having(f"affine_map<(d) -> ({'-' * 512}d)>"), TINY)


def test_a_name_may_be_any_utf8_and_an_attribute_any_bytes():
    op = f'%y = stablehlo.abs %x {{a = "\\FF"}} : {F} loc("f\\C3\\BCr\\\\FF")'
    assert "für\\FF".encode() in npu_compiler.compile(function("main", op), TINY)
