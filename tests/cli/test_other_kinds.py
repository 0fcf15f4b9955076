import gzip
import io
import os
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy


def archive(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name in names:
            file.writestr(name, "")
    return data.getvalue()


ONNX = b"\x08\x0a\x12\x07pytorch\x1a\x032.9:\x02\x12\x00"
KINDS = {
    "an ONNX model": ONNX,
    "a GGUF file": b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    "a TFLite model": b"\x1c\0\0\0TFL3\x14\0\x20\0",
    "an ExecuTorch program": b"\x20\0\0\0ET12eh00",
    "a safetensors file": safetensors.numpy.save({"w": np.ones(3)}),
    "a Keras model": archive("metadata.json", "config.json", "model.weights.h5"),
    "an HDF5 file, as Keras": b"\x89HDF\r\n\x1a\n" + bytes(8),
    "a part of a TensorFlow SavedModel": b"\x08\x01\x12\x90\x4e\x0a\x08",
    "a TensorFlow GraphDef": b"\n\x10\n\x01x\x12\x0bPlaceholder",
    "a PyTorch checkpoint": archive("model/data.pkl", "model/data/0"),
    "a TorchScript model": archive("model/data.pkl", "model/constants.pkl"),
    "a program saved by torch.export": archive("m/archive_format", "m/models/model.json"),
    "an archive of NumPy arrays": archive("arr_0.npy"),
    "a zip archive": b"PK\3\4\x14\0",
    "a pickle, which is never opened": pickle.dumps("module {}"),
    "compressed with gzip": gzip.compress(b"HloModule m"),
    "a jaxpr": b"{ lambda ; a:f32[]. let in (a,) }",
    "HLO as a protocol buffer's text form": b'hlo_module {\n  name: "m"\n}',
    "a note that XLA dumps": b"BufferAssignment:\nallocation 0: size 4",
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_refused_as_what_it_is(command, kind):
    Path("model").write_bytes(KINDS[kind])
    assert f"model: this is not a program that npu takes, but {kind}" in command.error("run model")


@pytest.mark.parametrize(
    "line", ["compile {} -o x", "asm {}", "disasm {}", "sweep {} --vary cores=1,2"]
)
@pytest.mark.parametrize("name", ["m.mlir", "m.npu", "m.visa"])
def test_by_every_command_and_under_any_name(command, line, name):
    Path(name).write_bytes(ONNX)
    assert "an ONNX model; export the model" in command.error(line.format(name))


def test_weights_that_are_larger_than_any_program(command):
    Path("model").write_bytes(KINDS["a GGUF file"])
    os.truncate("model", 2**34)
    assert "a GGUF file" in command.error("run model")


def test_a_folder(command):
    Path("model").mkdir()
    Path("model/saved_model.pb").touch()
    assert "libnpu's extra `tensorflow`" in command.error("run model")


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("tosa.abs %x : (T) -> T", "tosa dialect and not StableHLO; it is lower"),
        ('"tosa.abs"(%x) : (T) -> T', "tosa dialect and not StableHLO; it is lower"),
        ("linalg.abs ins(%x : T) outs(%x : T) -> T", "linalg.abs, which is of MLIR's linalg"),
        ("torch.aten.abs %x : T -> T", 'output_type="stablehlo"'),
        ('"tf.Abs"(%x) : (T) -> T', "experimental_get_compiler_ir"),
    ],
)
def test_other_dialects_of_mlir(command, op, message):
    text = f"func.func @main(%x: T) -> T {{ %y = {op}\n return %y : T }}"
    Path("m.mlir").write_text(text.replace("T", "tensor<2xf32>"))
    assert message in command.error("compile m.mlir")
