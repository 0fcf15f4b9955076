"""Any listing or binary is a program that round-trips, or is refused in a line."""

import re
from pathlib import Path

from fuzzing import fuzz, mutants, saved
from hypothesis import strategies as st

from libnpu import _native
from npu_visa import assembler, binary, finalizer, isa, listing, wire
from npu_visa.dtypes import DTYPES
from npu_visa.errors import AssemblyError, BinaryError, ProgramError

ROOT = Path(__file__).parents[2]
V1 = ROOT / "tests/formats/v1"
SHORT = [
    ".tile t 64 slots 2\nmov n, 2\nvadd f32[n,2:2,1]@t+n+4, f32[2,2]@t, f32(1.5)\nrotate n, n, t",
    ".tile a 1 KiB\n.tile b i8[3,5]\ncoreid c\nviota i32[1]@b+c+8, 0, [1]\nld c, i8[]@a+1",
    '.constant c f16[2]\n.data 1, -.5\n.constant d i4[3]\n.bytes 1203\n.source "a" in "b" at "c":1',
    ".target tiny\n.set cores = 3\n.input x u8[2] donated\n.output y i16[] alias x\nl: jump l",
    ".tile sram 64\nvmov f8e4m3fn[4]@sram+r1+0, f8e4m3fn(0.5)\nvmov u64[]@sram, u64(1)\nhalt",
]
LONG = [
    re.sub("#.*", "", path.read_text())
    for path in (ROOT / "examples/softmax.visa", *sorted(V1.glob("*.visa")))
]
WORDS = [*isa.INSTRUCTIONS, *DTYPES, *'"\\-$~/\0', "nan", "inf", "sram", "r255", "r256", "$cores"]
EDGES = [sign * 2**bits - less for bits in (31, 56, 63, 64) for sign in (1, -1) for less in (0, 1)]
NUMBERS = st.integers(-2, 70) | st.sampled_from([*EDGES, "1e999", "0x", "1_", "0x" + "f" * 5000])
SOUP = st.lists(st.sampled_from([*WORDS, *" \n[]():,@+0"]), max_size=12).map("".join)


def check_binary(data):
    """Its listing assembles to the same bytes, and the simulator's loader takes it too."""
    text = listing.render(binary.decode(data))
    assert binary.encode(finalizer.finalize(assembler.parse(text))) == data
    try:
        _native.run(data, [], timing_only=True, max_cycles=1)
    except _native.SimulatorError as error:
        assert " binary" not in str(error)


def check_listing(text):
    try:
        program = assembler.parse(text, V1 / "k.visa")
    except AssemblyError as error:
        assert re.fullmatch(r".*k\.visa:\d+: .+", str(error)) and str(error).isprintable()
        return "refused"
    assert assembler.parse(listing.render(program).encode()) == program
    try:
        data = binary.encode(finalizer.finalize(program))
    except ProgramError as error:
        assert re.search("bytes of SRAM|registers of a core|fit in 64 bits", str(error))
        return "too large"
    check_binary(data)
    return "accepted"


def test_listings():
    short, long = (mutants(texts, WORDS, NUMBERS) for texts in (SHORT, LONG))
    examples = st.one_of(short, saved(short), long, SOUP, st.text(), st.binary())
    assert fuzz(check_listing, examples, quick=200).keys() >= {"accepted", "refused"}


def test_every_number_of_a_listing_at_the_edges_of_64_bits():
    outcomes = {
        check_listing(f"{text[: number.start()]}{edge}{text[number.end() :]}")
        for text in SHORT
        for number in re.finditer(r"\b[0-9]+", text)
        for edge in (-(2**63), 2**63 - 1, 2**63, 2**64 - 1)
    }
    assert outcomes == {"accepted", "refused", "too large"}


def check_damaged(body):
    try:
        program = binary.decode(wire.seal([body]))
    except BinaryError as error:
        assert str(error).isprintable()
        return "refused"
    check_binary(binary.encode(program))
    return "accepted"


@st.composite
def damaged(draw, bodies):
    """The checksum would catch any of these, so it is made good afterwards."""
    body = bytearray(draw(st.sampled_from(bodies)))
    patches = st.binary(max_size=3) | st.integers(0, 2**64).map(wire.unsigned)
    for _ in range(draw(st.integers(1, 3))):
        at = len(body) - draw(st.integers(1, len(body)))  # The code comes last.
        if draw(st.booleans()):
            body[at] = draw(st.integers(0, 8) | st.integers(0, 255))
        else:
            body[at : at + draw(st.integers(0, 2))] = draw(patches)
    return bytes(body)


def test_binaries():
    binaries = [binary.encode(finalizer.finalize(assembler.parse(text))) for text in SHORT]
    bodies = [data[wire.ENVELOPE_BYTES :] for data in (*binaries, (V1 / "tour.npu").read_bytes())]
    examples = damaged(bodies) | st.binary()
    assert fuzz(check_damaged, examples, quick=200).keys() == {"accepted", "refused"}
