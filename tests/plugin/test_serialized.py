"""Serialised executables, whole and damaged."""

import zlib

import jax
import numpy as np
import pytest
from jax.experimental import serialize_executable

MAGIC = b"NPUEXEC"
COMPILE_OPTIONS = 4


@pytest.fixture(scope="module")
def negate(npu):
    return jax.jit(lambda x: -x).lower(jax.device_put(np.int32(0), npu)).compile()


@pytest.fixture(scope="module")
def saved(negate, npu):
    """JAX's own header, and then the plugin's bytes."""
    header, magic, rest = npu.client.serialize_executable(negate.runtime_executable()).partition(
        MAGIC
    )
    return header, magic + rest


@pytest.fixture
def refusal(saved, npu):
    def load(ours):
        with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT") as raised:
            npu.client.deserialize_executable(saved[0] + bytes(ours), [npu], None)
        return str(raised.value)

    return load


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def test_it_runs_again(negate, npu):
    parts = serialize_executable.serialize(negate)
    loaded = serialize_executable.deserialize_and_load(*parts, npu.client, [npu])
    assert loaded(jax.device_put(np.int32(7), npu)) == -7


def test_a_truncation_or_a_changed_bit_is_refused(saved, refusal):
    ours = saved[1]
    for position in [*range(24), *range(24, len(ours), 29), len(ours) - 1]:
        changed = bytearray(ours)
        changed[position] ^= 1 << position % 8
        assert "executable" in refusal(changed)
        assert "executable" in refusal(ours[:position])


def test_a_newer_version_is_refused_by_name(refusal):
    assert "format version 2, and this libnpu reads version 1" in refusal(MAGIC + b"\x02 any")


def assignment(*partitions):
    return field(3, field(9, b"".join(field(3, field(1, bytes(ids))) for ids in partitions)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (field(3, b"long")[:-1], "damaged compile options: a protocol buffer is cut short"),
        (b"\x1a" + varint(2**64 - 1), "is cut short"),
        (b"\x08" + b"\xff" * 11, "over 64 bits"),
        (b"\x0f", "unknown type"),
        (assignment([0], [1, 2]), "different numbers of replicas"),
        (assignment([99]), "no NPU with id 99"),
    ],
)
def test_wrong_compile_options_under_a_right_checksum(saved, refusal, options, message):
    ours = saved[1]
    start = next(i for i in range(32) if ours[8:].startswith(field(1, zlib.crc32(ours[i:]))))
    # Of two fields with one number, the last counts.
    contents = ours[start:] + field(COMPILE_OPTIONS, options)
    assert message in refusal(ours[:8] + field(1, zlib.crc32(contents)) + field(2, contents))
