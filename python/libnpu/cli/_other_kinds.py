"""What people bring in place of a program, known by its contents, and the way in from each."""

from __future__ import annotations

import os
import re
import zipfile
from typing import IO

_HEAD_BYTES = 4096

_TORCH = "run the model under `npu profile`, or save its StableHLO with `torch_xla.stablehlo`"
_JAX = "save `jax.jit(f).lower(...).as_text()`"
_TENSORFLOW = (
    "save `tf.function(f, jit_compile=True).experimental_get_compiler_ir(x)(stage='stablehlo')`"
)
_KERAS = f"load it with KERAS_BACKEND=jax, and run it under `npu profile` or {_JAX}"
_SOURCE = "export the model that it was made from as StableHLO, from JAX, PyTorch or TensorFlow"
_WEIGHTS = "which holds only weights; load them into the model's code, and use `npu profile`"
_SAVED_MODEL = "a part of a TensorFlow SavedModel; give its folder, unpacked"
_HLO = "give the .txt or .hlo.pb file of a module, such as *.before_optimizations.txt"

# By how a file starts.
_STARTS = {
    rb"GGUF": "a GGUF file; `npu llm` runs it",
    rb".{4}\0{4}\{\s*\"": f"a safetensors file, {_WEIGHTS}",
    rb".{4}TFL3": f"a TFLite model; {_SOURCE}",
    rb".{4}ORTM": f"an ONNX Runtime model; {_SOURCE}",
    rb".{4}ET\d\d": f"an ExecuTorch program; {_SOURCE}",
    # These are protocol buffers. The first two start with a version, and a graph with a node.
    rb"\x08\x01\x12[\x80-\xff]*+.[\x0a\x12]": _SAVED_MODEL,
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": f"an ONNX model; {_SOURCE}",
    rb"\n[\x80-\xff]*+.\n.[\w/.-]+\x12(\x0bPlaceholder|\x05Const|\x04NoOp)": (
        f"a TensorFlow GraphDef; import it, and {_TENSORFLOW}"
    ),
    rb"\x89HDF\r\n": f"an HDF5 file, as Keras saves a model or its weights; {_KERAS}",
    rb"\x80\x02\x8a\x0al\xfc\x9cF": f"a PyTorch checkpoint, which is never unpickled; {_TORCH}",
    rb"\x80[\x02-\x05]": "a pickle, which is never opened",
    rb"\x93NUMPY": "a NumPy array; give it with --inputs",
    rb"PK\x03\x04": "a zip archive",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it first",
    rb"version https://git-lfs": "a pointer to a file that Git LFS has not fetched",
    rb"\s*\{ lambda\b": f"a jaxpr; {_JAX}",
    rb"\s*IR \{|\s*\[ScheduleSyncTensorsGraph\]": (
        "torch_xla's own record of graphs; give one HloModule from it, saved with "
        "XLA_SAVE_TENSORS_FMT=hlo, or use `npu profile`"
    ),
    rb"(\s|#[^\n]*)*+(hlo(_module)? \{|name: \"[^\n]*\s+entry_computation_name:)": (
        f"HLO as a protocol buffer's text form; {_HLO}"
    ),
    rb"BufferAssignment:|HloLiveRange |Memory Space: |\s*Total bytes used: |xla_\w+: ": (
        f"a note that XLA dumps beside HLO; {_HLO}"
    ),
}
# By the name of a file within an archive or a folder. The first that any matches decides.
_MEMBERS = {
    r"(.*/)?(serialized_exported_program\.json|archive_format)": (
        "a program saved by torch.export; load it, and save its StableHLO with "
        "`torch_xla.stablehlo.exported_program_to_stablehlo`"
    ),
    r".*/constants\.pkl": f"a TorchScript model; {_TORCH}",
    r".*/data\.pkl": f"a PyTorch checkpoint, which is never unpickled; {_TORCH}",
    r"model\.weights\.(h5|npz)": f"a Keras model; {_KERAS}",
    r"saved_model\.pb(txt)?": _SAVED_MODEL,
    r".*\.(safetensors|gguf)": f"a model's folder, {_WEIGHTS} or `npu llm`",
    r"module_\d+\..*": f"a folder of XLA's dumps; {_HLO}",
    r"functions": "a folder that torch_xla saved; give its functions/forward.mlir",
}
_ARRAYS = "an archive of NumPy arrays; give it with --inputs"


def kind_of_file(file: IO[bytes]) -> str | None:
    """None if it may be a program."""
    head = file.read(_HEAD_BYTES)
    kind = next((kind for start, kind in _STARTS.items() if re.match(start, head, re.DOTALL)), None)
    if not head.startswith(b"PK"):
        return kind
    try:
        names = zipfile.ZipFile(file).namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return kind
    are_arrays = all(name.endswith(".npy") for name in names)
    return _kind_holding(names) or (_ARRAYS if are_arrays else kind)


def kind_of_folder(path: str) -> str | None:
    return _kind_holding(os.listdir(path))


def _kind_holding(names: list[str]) -> str | None:
    for pattern, kind in _MEMBERS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return kind
    return None
