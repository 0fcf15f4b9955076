"""What the plugin does to a process: at its start, on Ctrl-C and at its exit."""

import os
import subprocess
import sys
import textwrap


def python(code, **environment):
    """Runs the code in a new process, which must end well and silently, and returns its lines."""
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    done = subprocess.run(
        [sys.executable, "-c", "import jax, sys\n" + textwrap.dedent(code)],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_a_cpu_program_is_left_alone():
    printed = python("""
        print(jax.numpy.arange(3).sum().device.platform, jax.devices("npu")[0].device_kind)
        print("npu_compiler" in sys.modules)
    """)
    assert printed == ["cpu NPU tiny", "False"]


def test_jax_platforms_makes_the_npu_the_default():
    code = "total = jax.numpy.arange(4).sum(); print(total, total.device)"
    assert python(code, JAX_PLATFORMS="npu,cpu") == ["6 npu:0"]


def test_a_bad_target_fails_only_those_who_ask_for_the_npu():
    code = """
        print(jax.numpy.arange(3).sum())
        try:
            jax.devices("npu")
        except RuntimeError as error:
            print(error)
    """
    total, error = python(code, NPU_TARGET="sever")
    assert total == "3"
    assert "NPU_TARGET" in error and "did you mean 'server'" in error


def test_ctrl_c_ends_an_endless_loop_and_the_device_works_afterwards():
    printed = python("""
        import os, signal, threading, time

        @jax.jit
        def endless(x):
            jax.debug.callback(lambda: launched.set())
            return jax.lax.while_loop(lambda x: x > 0, lambda x: x * 1.5, x)

        def interrupt():
            launched.wait()
            # Until the callback has returned, the signal would interrupt it and not the loop.
            main = threading.main_thread().ident
            while not sys._current_frames()[main].f_code.co_filename.endswith("pxla.py"):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        launched = threading.Event()
        threading.Thread(target=interrupt).start()
        one = jax.device_put(1.0, jax.devices("npu")[0])
        try:
            endless(one).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted", one + 1)
    """)
    assert printed == ["interrupted 2.0"]


def test_an_executable_for_another_target_is_refused(tmp_path):
    path = str(tmp_path / "saved")
    save = f"""
        npu = jax.devices("npu")[0]
        compiled = jax.jit(lambda x: -x).lower(jax.device_put(1, npu)).compile()
        with open({path!r}, "wb") as file:
            file.write(npu.client.serialize_executable(compiled.runtime_executable()))
    """
    load = f"""
        npu = jax.devices("npu")[0]
        try:
            npu.client.deserialize_executable(open({path!r}, "rb").read(), [npu], None)
        except jax.errors.JaxRuntimeError as error:
            print(error)
    """
    python(save, NPU_TARGET="edge")
    assert "another target ('edge')" in python(load, NPU_TARGET="tiny")[0]
