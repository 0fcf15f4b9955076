"""Arguments and results in NumPy's files, however they were saved."""

import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from npu_visa.dtypes import DTYPES


def write_copier(arrays):
    """copy.visa, which returns its inputs, given by name as (type, shape, bytes)."""
    buffers, code = [], ["coreid core", "bne core, 0, done"]
    for name, (dtype, shape, size) in arrays.items():
        buffers += f".input {name} {dtype}{shape}", f".output {name}_ {dtype}{shape}"
        code.append(f"load u8[{size}]@sram, u8[{size}]@{name}")
        code.append(f"store u8[{size}]@{name}_, u8[{size}]@sram")
    Path("copy.visa").write_text("\n".join([*buffers, *code, "done:"]))


def copied(command, inputs):
    command(f"run copy.visa {inputs} --outputs out.npz")
    with np.load("out.npz") as arrays:
        return list(arrays.values())


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_type_goes_in_and_out_and_in_again(command, dtype):
    array = np.array([1, 0, 1]).astype(dtype.numpy)
    write_copier({"a": (dtype, [3], dtype.hbm_bytes(3))})
    np.savez("a.npz", array)
    command("run copy.visa --inputs a.npz --outputs again.npy")
    assert copied(command, "--inputs again.npy")[0].tobytes() == array.tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("vary", [np.asfortranarray, lambda array: array.astype(">f4")])
def test_layout_byte_order_and_compression(command, save, vary):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    write_copier({"a": ("f32", [2, 3], 24)})
    save("a.npz", vary(array))
    np.testing.assert_array_equal(copied(command, "--inputs a.npz")[0], array, strict=True)


def test_scalars_and_empty_arrays(command):
    write_copier({"a": ("i32", [], 4), "b": ("f32", [0, 3], 0)})
    np.savez("a.npz", np.int32(7), np.zeros((0, 3), np.float32))
    scalar, empty = copied(command, "--inputs a.npz")
    assert (scalar.tolist(), empty.shape) == (7, (0, 3))


def test_positions_are_numbers_not_text(command):
    write_copier({f"a{n}": ("i32", [], 4) for n in range(12)})
    np.savez("a.npz", **{f"arr_{n}": np.int32(n) for n in sorted(range(12), key=str)})
    assert copied(command, "--inputs a.npz") == list(range(12))


def test_keys_with_slashes_and_a_zipped_folder(command):
    write_copier({"a": ("i32", [], 4), "b": ("i32", [], 4)})
    np.savez("layers.npz", **{"first/w": np.int32(1), "second/w": np.int32(2)})
    np.savez("folder.npz", **{"saved/b": np.int32(2), "saved/a": np.int32(1)})
    for name in ("layers.npz", "folder.npz"):
        assert copied(command, f"--inputs {name}") == [1, 2]


def test_names_and_several_files(command):
    write_copier({"a": ("i32", [], 4), "b": ("i32", [], 4)})
    one, two = np.int32(1), np.int32(2)
    np.savez("named.npz", b=two, a=one)
    np.savez("other.npz", z=one, y=two)
    np.save("1.npy", one)
    np.save("2.npy", two)
    for inputs in ("named.npz", "other.npz", "1.npy --inputs 2.npy"):
        assert copied(command, f"--inputs {inputs}") == [1, 2]
    np.savez("half.npz", b=two, z=one)
    assert "named b, which is input 1" in command.error("run copy.visa --inputs half.npz")
    np.savez("mixed.npz", one, b=two)
    assert "order of the arrays" in command.error("run copy.visa --inputs mixed.npz")
    assert "holds one array, not 2" in command.error(
        "run copy.visa --inputs named.npz --outputs out.npy"
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda x: [x.astype(float)], "0 (x) must be float32[100, 64], not float64[100, 64]"),
        (lambda x: [x.T], "0 (x) must be float32[100, 64], not float32[64, 100]"),
        (lambda x: [], "input 0 (x), float32[100, 64], is missing"),
        (lambda x: [x, x], "not 2"),
        (lambda x: [np.array([{}])], "wrong.npz: it holds Python objects"),
        (lambda x: [x.astype(ml_dtypes.bfloat16)], "not void16[100, 64]; NumPy saves bfloat16"),
    ],
)
def test_wrong_inputs(command, x, arrays, message):
    np.savez("wrong.npz", *arrays(x))
    assert message in command.error("run softmax.visa --inputs wrong.npz --outputs out.npz")


def test_damaged_files(command, x):
    np.save("in.npy", x)
    for name in ("in.npz", "in.npy"):
        data = Path(name).read_bytes()
        for damaged in (b"", data[:7], data[:50], data[:-30], data.replace(b"}", b"(", 1)):
            Path("bad").write_bytes(damaged)
            assert "bad" in command.error("run softmax.visa --inputs bad")


def test_a_header_is_not_trusted_for_its_size(command):
    with open("vast.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "vast.npy: it is too short" in command.error("run softmax.visa --inputs vast.npy")


def test_an_archive_of_something_else(command):
    with zipfile.ZipFile("weights.pt", "w") as archive:
        archive.writestr("weights/data.pkl", b"")
    assert "it holds weights/data.pkl" in command.error("run softmax.visa --inputs weights.pt")
