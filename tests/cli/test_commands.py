"""Each subcommand, end to end."""

import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from npu_visa.target import load_target

SCRIPT = """
import sys
import jax.numpy as jnp

product = jnp.ones((4, 8)) @ jnp.ones((8, 2))
print(product.device.platform, product.sum(), sys.argv[1:], __name__)
"""


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def result(path="out.npz"):
    with np.load(path) as arrays:
        return arrays["arr_0"]


@pytest.fixture
def model(command, x):
    lowered = jax.jit(lambda x: jnp.tanh(x.T @ x / 100) + 3.0).lower(x)
    Path("model.mlir").write_text(lowered.as_text())
    return np.tanh(x.T @ x / 100) + 3


@pytest.mark.parametrize("target", ["tiny", "edge", "server", "tiny --set cores=20"])
def test_the_example_runs_on_any_target(command, x, target):
    printed = command(f"run softmax.visa --inputs in.npz --outputs out.npz --target {target}")
    np.testing.assert_allclose(result(), softmax(x), rtol=1e-5)
    assert f"1 launch on {target.split()[0]}" in printed


def test_compile_then_run(command, model):
    command("compile model.mlir --target edge --set sram.bytes=64KiB")
    assert ".target edge\n.set sram.bytes = 64 KiB\n" in command("disasm model.npu")
    for program in ("model.npu", "model.mlir"):
        command(f"run {program} --inputs in.npz --outputs out.npz")
        np.testing.assert_allclose(result(), model, rtol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_stablehlo_saved_on_windows(command, model, encoding):
    Path("saved.mlir").write_text(Path("model.mlir").read_text(), encoding, newline="\r\n")
    command("run saved.mlir --inputs in.npz --outputs out.npz")
    np.testing.assert_allclose(result(), model, rtol=1e-5)


@pytest.mark.parametrize("form", ["bytecode", "portable artifact", "export"])
def test_stablehlo_in_its_binary_forms(command, x, form):
    exported = jax.export.export(jax.jit(jnp.negative), platforms=["npu"])(x)
    with open("saved", "wb") as file:
        if form == "bytecode":
            jax.jit(jnp.negative).lower(x).compiler_ir().operation.write_bytecode(file)
        else:
            file.write(
                exported.serialize() if form == "export" else exported.mlir_module_serialized
            )
    command("run saved --inputs in.npz --outputs out.npz")
    np.testing.assert_array_equal(result(), -x)


def test_named_arrays_settle_symbolic_shapes(command, x):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 64"), np.float32)
    exported = jax.export.export(jax.jit(jnp.add), platforms=["npu"])(rows, x[0])
    Path("model.mlir").write_text(exported.mlir_module())
    np.savez("named.npz", arg1=x[0], arg0=x)
    command("run model.mlir --inputs named.npz --outputs out.npz")
    np.testing.assert_array_equal(result(), x + x[0])


def test_paths_with_spaces(command, x):
    Path("my files").mkdir()
    Path("my files/a chip.toml").write_text('extends = "edge"')
    Path("softmax.visa").rename("my files/soft max.visa")
    Path("in.npz").rename("my files/the input.npz")
    command("asm 'my files/soft max.visa' --target 'my files/a chip.toml'")
    printed = command(
        "run 'my files/soft max.npu' --inputs 'my files/the input.npz' --outputs 'the result.npz'"
    )
    assert "1 launch on a chip" in printed
    np.testing.assert_allclose(result("the result.npz"), softmax(x), rtol=1e-5)


def test_disassembling_and_assembling_gives_the_same_bytes(command, model):
    command("compile model.mlir -o a.npu")
    command("disasm a.npu -o a.visa")
    command("asm a.visa -o b.npu")
    assert Path("a.npu").read_bytes() == Path("b.npu").read_bytes()


def test_changing_an_instruction_changes_the_result(command, x):
    command("asm softmax.visa")
    Path("edited.visa").write_text(command("disasm softmax.npu").replace("vexp ", "vexp2 "))
    command("run edited.visa --inputs in.npz --outputs out.npz")
    np.testing.assert_allclose(result(), softmax(x * np.log(2)), rtol=1e-5)


@pytest.mark.parametrize("program", ["softmax.visa", "softmax.npu"])
def test_running_imports_neither_jax_nor_mlir(command, program):
    command("asm softmax.visa")
    outcome = command.process(f"run {program} --inputs in.npz --trace t.json", "-X importtime")
    assert outcome.status == 0 and "npu_visa.binary" in outcome.err
    assert not re.search(r"\| +(jax|jaxlib|npu_compiler)\b", outcome.err)


def test_reports_and_traces(command):
    printed = command("run softmax.visa --inputs in.npz --report full.json --trace trace.json")
    assert printed.startswith("y: float32[100, 64]\n")
    assert printed.endswith(command("report full.json"))
    command("run softmax.visa --timing-only --report estimate.json")
    full, estimate = (json.loads(Path(f"{name}.json").read_text()) for name in ("full", "estimate"))
    assert full["cycles"] == estimate["cycles"]
    assert full["hbm_bytes"] == 2 * 100 * 64 * 4
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "vexp" for event in events) == 13


def test_a_trip_count_settles_a_loop_on_data(command):
    Path("loop.visa").write_text("""
        .input n i32[]
        .tile t 4
            load i32[]@t, i32[]@n
            ld n, i32[]@t
        again:
            add i, i, 1
            blt i, n, again
    """)
    assert "--trip-count" in command.error("run loop.visa --timing-only")
    cycles = []
    for trips in (10, 110):
        command(f"run loop.visa --timing-only --trip-count {trips} --report r.json")
        cycles.append(json.loads(Path("r.json").read_text())["cycles"])
    assert cycles[1] - cycles[0] == 200


def test_targets(command):
    assert re.search(r"(?m)^sram\.bytes +8 MiB +1 MiB +64 KiB .* 32 MiB\b", command("targets"))
    Path("edge.toml").write_text(command("targets edge --set cores=2"))
    assert load_target("edge.toml") == load_target("edge", {"cores": 2})


def test_profile_runs_a_script_on_the_device(command):
    Path("script.py").write_text(SCRIPT)
    outcome = command.process("profile --target edge --set cores=2 --report r.json script.py -v 1")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.startswith("npu 64.0 ['-v', '1'] __main__\n")
    report = json.loads(Path("r.json").read_text())
    assert (report["target"]["name"], report["target"]["keys"]["cores"]) == ("edge", 2)
    assert f"{report['cycles']:,} cycles" in outcome.out


@pytest.mark.parametrize(("script", "status"), [("raise SystemExit(7)", 7), ("1 / 0", 1)])
def test_profile_passes_on_a_scripts_failure(command, script, status):
    Path("script.py").write_text(script)
    outcome = command.process("profile script.py")
    assert outcome.status == status
    assert ("ZeroDivisionError" in outcome.err) == (status == 1)
    assert "libnpu" not in outcome.err


def test_profile_reports_what_ran_before_a_limit_and_ctrl_c(command):
    Path("script.py").write_text(
        "import jax, signal\n"
        "jax.jit(abs)(-1)\n"
        "try: jax.lax.while_loop(lambda x: x > 0, lambda x: x * 2, 1.0)\n"
        "except jax.errors.JaxRuntimeError as error: print(error)\n"
        "signal.raise_signal(signal.SIGINT)"
    )
    line = "profile --max-cycles 9000 --save kept --report kept/r.json script.py"
    outcome = command.process(line)
    assert outcome.status == 130 and "more than the limit of 9000 cycles" in outcome.out
    assert "jit_abs" in Path("kept/r.json").read_text()
