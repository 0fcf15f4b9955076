"""Buffers in the host's memory."""

import pytest

from npu_visa import binary
from npu_visa.assembler import parse
from npu_visa.errors import AssemblyError
from npu_visa.finalizer import finalize
from npu_visa.listing import render
from npu_visa.program import Space

LISTING = """
.target tiny
.input x f32[8] in host
.output y f32[8]
.scratch s f32[8]
{}
.kernel k
{}
halt
"""


def checked(instruction, declaration=""):
    return parse(LISTING.format(declaration, instruction))


def test_a_preload_from_the_host_needs_no_l2_and_survives_both_formats():
    data = binary.encode(finalize(checked("preload f32[8]@y, f32[8]@x")))
    program = binary.decode(data)
    assert [buffer.space for buffer in program.buffers] == [Space.HOST, Space.HBM, Space.HBM]
    assert binary.encode(finalize(parse(render(program)))) == data


@pytest.mark.parametrize(
    ("instruction", "declaration", "cause"),
    [
        ("preload f32[8]@y, f32[8]@s", "", "needs an L2 or a network"),
        ("put f32[8]@y, f32[8]@x, 0, 0", "", "src of put cannot lie in the host"),
        ("", ".constant c u8[1] in host\n.bytes 00", "a constant lies in HBM"),
    ],
)
def test_what_the_host_cannot_do_is_refused(instruction, declaration, cause):
    with pytest.raises(AssemblyError, match=cause):
        checked(instruction, declaration)
