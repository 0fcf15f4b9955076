"""Binaries and listings of every version still give the values that they gave then.

Nothing in `v1/` may ever be edited or made again. A new version gets a folder of its own.
"""

import math
from pathlib import Path

import numpy as np
import pytest

from libnpu import _native
from npu_visa import assembler, binary, finalizer
from npu_visa.errors import AssemblyError, BinaryError
from npu_visa.program import Role, Source

V1 = Path(__file__).with_name("v1")
X = np.float32([[0.5, 1.25, 2.5, 3], [2, 1.25, -1, 0.75]])
N = np.int32([[13, -7, 255, 29], [1, 2, 3, 4]])
TOTAL, REPLY = np.float32([10, 20, 30, 40]), np.float32([5, 6, 7, 8])


def binary_of(name):
    data = (V1 / name).read_bytes()
    if binary.is_binary(data):
        return data
    return binary.encode(finalizer.finalize(assembler.parse(data, V1 / name)))


def expected_floats():
    a, b = X
    of_two = np.add, np.subtract, np.multiply, np.divide, np.fmod, np.minimum, np.maximum
    return [
        *(function(a, b) for function in (*of_two, np.power, np.arctan2)),
        *(-a, a, np.floor(a), np.round(a), np.sqrt(a), 1 / np.sqrt(a), np.cbrt(a)),
        *(function(a) for function in (np.exp, np.exp2, np.expm1, np.log, np.log2, np.log1p)),
        *(1 / (1 + np.exp(-a)), np.tanh(a), [*map(math.erf, a)], np.sin(a), np.cos(a), np.tan(a)),
        b - a / 2,
    ]


def expected_exactly(chip):
    (a, b), (m, n) = X, N
    return {
        "scalars": [-15, -31, -184, -2, -7, -23, 8, 8, -23, -31, 1, 0, -16, 5, -184, chip, 0, 1],
        "integers": [
            *(m & n, m | n, m ^ n, m << n, m.view(np.uint32) >> n, m >> n),
            *([3, 30, 8, 4], [28, 0, 24, 27], m[::-1], [-23] * 4, [10, 18, 26, 34]),
            *([1, 7, -8, -1], [13, 2, 255, 29]),
        ],
        "tests": [a == b, a != b, a < b, a <= b],
        "folds": [a.sum(), a.prod(), a.min(), a.max(), a @ b],
        "bit_folds": [fold.reduce(m) for fold in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)],
        "product": X @ X.T,
        "moved": [[9, 0.5, 1.25, 9], [3, 0.5, 2.5, 1.25], [6, 8, 7, 5]],
        "neighbour": m,
        "new_total": TOTAL + a + b,
    }


@pytest.mark.parametrize("name", ["tour.npu", "final.visa", "virtual.visa"])
def test_the_tour_gives_its_values(name):
    data, sent = binary_of(name), []
    outputs, _ = _native.run(
        data,
        [X, N, TOTAL],
        check=True,
        send=lambda channel, contents: sent.append((channel, contents)),
        recv=lambda channel, size: REPLY,
    )
    assert sent == [(1, X[0].tobytes())] * 2
    results = [buffer for buffer in binary.decode(data).buffers if buffer.role is Role.OUTPUT]
    for chip in range(2):
        got = {
            buffer.name: np.frombuffer(contents, buffer.dtype.numpy).reshape(buffer.shape)
            for buffer, contents in zip(results, outputs[chip * len(results) :])
        }
        np.testing.assert_allclose(got.pop("floats"), expected_floats(), rtol=1e-6)
        np.testing.assert_equal(got, expected_exactly(chip))


@pytest.mark.parametrize("name", ["tour.npu", "final.visa"])
def test_the_tour_keeps_its_target_notes_and_sources(name):
    program = binary.decode(binary_of(name))
    target, (scalar, floats, *_, rows) = program.target, program.kernels
    assert (program.name, target.name, rows.name) == ("tour", "Mark 1", "sum of rows")
    assert (target.chips, target.sram.bytes, target.hbm.latency_cycles) == (2, 2**14, 25)
    assert scalar.note == "Core 1 adds up the rows of x,\nand core 0 does the rest."
    assert scalar.body[0].source == Source("coreid", "", "virtual.visa", 30)
    assert floats.body[0].source == Source("maps", "tour/floats", "tour.py", 7)


def test_a_later_binary_is_refused_by_its_version():
    data = bytearray((V1 / "tour.npu").read_bytes())
    data[8] = 200
    message = r"format version 200, and this release reads up to \d; upgrade libnpu"
    with pytest.raises(BinaryError, match=message):
        binary.decode(bytes(data))
    with pytest.raises(_native.SimulatorError, match=message):
        _native.run(data, [])


def test_a_later_listing_is_refused_by_its_version():
    message = r"new\.visa:1: .* format version 200, and this release reads up to \d; upgrade"
    with pytest.raises(AssemblyError, match=message):
        assembler.parse(".version 200\nvnew r0", "new.visa")
