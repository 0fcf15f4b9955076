"""Listings as people type them, and the line and cause given for those that are wrong."""

import re
from pathlib import Path

import pytest

from npu_visa import assembler, listing
from npu_visa.dtypes import BF16, DTYPES, F32, Kind
from npu_visa.errors import AssemblyError
from npu_visa.finalizer import finalize
from npu_visa.literals import format_element, parse_element
from npu_visa.program import Region, Source, Splat, Tile
from npu_visa.target import load_target

SOFTMAX = (Path(__file__).parents[2] / "examples/softmax.visa").read_text()
PREAMBLE = """\
.input x f32[8]
.input spare f32[8] donated
.output y f32[8] alias spare
.constant c f32[1]
.data 1
.tile t 64
mov n, 2
"""


def parse(text, **options):
    return assembler.parse(text, "k.visa", **{"target": "tiny", **options})


def last_instruction(line):
    return parse(PREAMBLE + line).kernels[-1].body[-1]


def test_operands():
    item = last_instruction("vadd f32[n,2]@t+n+12-4, f32[ n, 2 : 0, -1 ] @ SRAM + 0x1e+2, f32(-.5)")
    assert item.arguments == (
        Region(F32, "t", "n", 8, ("n", 2), (2, 1)),
        Region(F32, "sram", None, 32, ("n", 2), (0, -1)),
        Splat(F32, 0xBF000000),
    )
    assert item.source == Source("vadd", "", "k.visa", 8)
    assert last_instruction("add R3, $matrix.rows, -1_000").arguments == ("r3", 8, -1000)


def test_tile_sizes():
    (kernel,) = parse(".tile a 4 KiB slots 2\n.tile b bf16[3,5]\n.tile c 1KiB\n.tile d 7").kernels
    assert kernel.tiles == [Tile("a", 4096, 2), Tile("b", 30), Tile("c", 1024), Tile("d", 7)]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: re.sub(" +", "\t", text),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace("#", ";"),
        lambda text: text.replace("#", "//"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("matrix", "Matrix für").encode("cp1252"),
        lambda text: re.sub(r"(?m)^ +\w+|^\.\w+|f32|slots", lambda m: m[0].upper(), text),
    ],
)
def test_other_ways_of_saving_mean_the_same(resave):
    assert parse(resave(SOFTMAX)) == parse(SOFTMAX)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("vaddd f32[2]@t", "unknown instruction 'vaddd'; did you mean 'vadd'?"),
        (".kernal k", "unknown directive '.kernal'; did you mean '.kernel'?"),
        ("add n, 1", "add takes dst, a, b, and is given 2"),
        ("add n 1 2", "expected ',', and found '1'"),
        ("add 1, n, 2", "dst of add must be a register"),
        ("mov n, 1.5", "expected an integer, and found '1.5'"),
        ("mov n, 0x10000000000000000", "does not fit in 64 bits"),
        ("mov n, nn", "reads the register 'nn', which nothing writes; did you mean 'n'?"),
        ("mov n, $core", "no key 'core'; did you mean 'cores'?"),
        ("jump nowhere", "'nowhere', which is not defined"),
        ("a: a:", "label a is declared twice"),
        ("rotate n, n, x", "'x', which is not defined"),
        ("vneg float32[2]@t, f32[2]@t", "unknown type 'float32'; did you mean 'f32'?"),
        ("vneg f32[2]@t, f32[2]@x", "a of vneg must be a region of SRAM, or splat"),
        ("vneg f32[2]@t, f32[2]@tt", "'tt', which is no buffer or tile here; did you mean 't'?"),
        ("vneg f32[2]@t, f32[2", "expected ',' or ']', and found the end of the line"),
        ("vneg f32[2]@t, f32[2,n]@t", "needs its strides"),
        ("vneg f32[2]@t, f32[2:1,1]@t", "has 1 extents and 2 strides"),
        ("vneg f32[2]@t, f32[2]@t+n+n", "one register at most"),
        ("vneg f32[2]@t, f32[1,2]@t", "dst has 1, a has 2"),
        ("vneg f32[2]@t, f32[2]@t+60", "spans bytes 60 to 68 of tile t, which has 64"),
        ("vneg f32[2]@t, f32[2:-1]@t", "spans bytes -4 to 4"),
        ("vneg f32[2]@t, i32[2]@t", "vneg mixes f32 and i32"),
        ("vexp i32[2]@t, i32[2]@t", "dst of vexp is i32, and takes floats"),
        ("vmov c64[2]@t, c64[2]@t", "takes no complex type"),
        ("vmov i8[2]@t, i8(128)", "128 does not fit in i8"),
        ("vmov f16[2]@t, f16(1e6)", "1e6 does not fit in f16"),
        ("vmov f4e2m1fn[2]@t, f4e2m1fn(7.5)", "7.5 does not fit in f4e2m1fn"),
        ("viota i32[2]@t, 0, [1,1]", "dst has 1, steps has 2"),
        ("matmul f32[1,1]@t, f64[1,1]@t, f64[1,1]@t, 0, 0", "does not multiply f64 by f64"),
        ("matmul f32[1,1]@t, i8[1,1]@t, i8[1,1]@t, 0, 0", "is f32, and must be i32"),
        ("store f32[2]@x, f32[2]@t", "writes the input x, which is not donated"),
        ("store f32[1]@c, f32[1]@t", "writes the constant c"),
        ("store f32[2]@y, f32[2]@t", "name spare, whose alias it is"),
        (".output z f32[8] alias x", "only of a donated input"),
        (".output z f32[8] alias spare", "an alias of spare is declared twice"),
        (".input x f32[2]", "buffer x is declared twice"),
        (".input z f32[-2]", "none negative"),
        (".input z f32[2] extra", "expected the end of the line, and found 'extra'"),
        (".constant d f32[2]", "d needs 8 bytes of data, and has 0"),
        (".bytes 123", "pairs of hexadecimal digits"),
        (".tile x 64", "x already names a tile or a buffer"),
        (".tile u 64 slots 0", "needs a slot or more"),
        ('.note "open', "a string with no closing quote"),
        (".target tine", "did you mean 'tiny'?"),
        (".set cores = 0", "cores must be from 1 to 1024, not 0"),
        (".chip mine", "no value for clock_mhz"),
        ('.kernel "\\ud800"', "has a bad escape"),
        (".version 0", "no format version 0"),
        ("mov n, N", "reads the register 'N', which nothing writes; did you mean 'n'?"),
        ("Done: jump done", "did you mean 'Done'?"),
        ('"a\\nb": "a\\nb":', "label a\\nb is declared twice"),
        (f"vneg f32[{'1,' * 9}]@t, f32(0)", "has 9 axes, and the most is 8"),
        (f".tile u f32[{'99,' * 5000}]", "at most 64 axes"),
        (".input z u8[0x100000000000001]", "a buffer is at most 72057594037927936 bytes"),
        ("mov n, " + "[" * 5000, "expected an integer, and found '['"),
        (".note " + '"\\' * 10**5, "a string with no closing quote"),
    ],
    ids=lambda value: value[:40],
)
def test_errors_give_the_file_line_and_cause(line, cause):
    with pytest.raises(AssemblyError, match=rf"^k\.visa:8: .*{re.escape(cause)}"):
        parse(f"{PREAMBLE}{line}\nhalt\n")


def test_a_listing_all_in_capitals():
    (lower,), (upper,) = (finalize(parse(text)).kernels for text in (SOFTMAX, SOFTMAX.upper()))
    assert [repr(item).lower() for item in upper.body] == [repr(x).lower() for x in lower.body]


def test_a_file_that_is_not_text_is_an_error():
    with pytest.raises(AssemblyError, match="a listing is text, and this is not"):
        parse(b"PK\3\4\x14\0")


def test_an_empty_listing_is_an_error():
    with pytest.raises(AssemblyError, match="empty"):
        parse("# Nothing.\n")


def test_the_target_is_the_callers_then_the_listings_then_the_environments(monkeypatch):
    monkeypatch.setenv("NPU_TARGET", "edge")
    named = ".target tiny\n.set sram.bytes = 64 KiB  # More.\n"
    assert parse("halt", target=None).target.name == "edge"
    assert parse(named, target=None).target == load_target("tiny", {"sram.bytes": 65536})
    assert parse(named, target="server", overrides=["cores=2"]).target.vector.lanes == 1024
    with pytest.raises(AssemblyError, match="written for cores = 2"):
        parse(named, target="server")


def test_a_target_file_is_found_beside_the_listing_and_not_needed_again(tmp_path):
    (tmp_path / "my chip.toml").write_text('extends = "tiny"\ncores = 3')
    program = assembler.parse(".target my chip.toml", tmp_path / "k.visa")
    assert program.target.cores == 3
    assert assembler.parse(listing.render(program)) == program


@pytest.mark.parametrize(
    ("dtype", "bits", "text"),
    [
        (F32, 0x3DCCCCCD, "0.1"),
        (F32, 0x80000000, "-0.0"),
        (F32, 0xFF800000, "-inf"),
        (F32, 0x7FC00000, "nan"),
        (F32, 0x7FC00001, "0x7fc00001"),
        (BF16, 0x4049, "3.14"),
        (DTYPES["i4"], 0xF, "-1"),
    ],
)
def test_elements(dtype, bits, text):
    assert (format_element(dtype, bits), parse_element(dtype, text)) == (text, bits)


@pytest.mark.parametrize(
    "dtype", [t for t in DTYPES.values() if t.kind is not Kind.COMPLEX], ids=str
)
def test_every_top_byte_of_every_type_reads_back(dtype):
    low_bits = max(dtype.bits - 8, 0)
    for top in range(2 ** min(dtype.bits, 8)):
        for bits in (top << low_bits, (top + 1 << low_bits) - 1):
            assert parse_element(dtype, format_element(dtype, bits)) == bits
