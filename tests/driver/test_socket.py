"""`npu device`, and the driver that reaches it."""

import contextlib
import os
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import time

import pytest
from processes import output_of, run_python

from libnpu import _driver, _native, _server, load_target

TINY = load_target("tiny", {"chips": 2})
HELLO, LANE, ALLOCATE, WRITE, READ, LOAD, DONE, FAILED = (
    0x4E505500 + n for n in (0, 1, 2, 3, 4, 5, 14, 15)
)

PROGRAM = """
import jax, libnpu, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P

x = np.sin(np.arange(24 * 24, dtype="f")).reshape(24, 24)
devices = jax.devices("npu")
rows = NamedSharding(jax.sharding.Mesh(devices, ("i",)), P("i"))
with libnpu.profile() as p:
    a = jax.jit(lambda a: jax.nn.softmax(a @ a.T))(jax.device_put(x, rows))
    called = lambda a: jax.pure_callback(np.cumsum, jax.ShapeDtypeStruct((24,), "f"), a) * 2
    b = jax.device_put(jax.jit(called)(jax.device_put(x[0], devices[0])), devices[1])
print(np.asarray(a).tobytes().hex(), np.asarray(b).tobytes().hex(), p.report.to_json())
"""

SPIN = """
import jax, numpy as np
x = jax.device_put(np.ones(1000, "f"), jax.devices("npu")[0])
spin = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: x + 0, x))
spin = spin.lower(x).compile()
print("ready", flush=True)
try:
    spin(x)
except jax.errors.JaxRuntimeError as error:
    print(error)
"""


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        yield os.path.join(folder, "chips")


@pytest.fixture
def address(path):
    with _server.serving(path, TINY):
        yield f"unix:{path}"


@contextlib.contextmanager
def started(*arguments, **environment):
    """A process, once it has printed a line."""
    command, env = [sys.executable, *arguments], os.environ | environment
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def send(connection, kind, *numbers, size=0):
    connection.sendall(struct.pack(f"IIq{len(numbers)}q", kind, len(numbers), size, *numbers))


def receive(connection):
    kind, count, size = struct.unpack("IIq", connection.recv(16, socket.MSG_WAITALL))
    body = connection.recv(8 * count + size, socket.MSG_WAITALL)
    return kind, struct.unpack_from(f"{count}q", body), body[8 * count :]


@contextlib.contextmanager
def connected(path):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        yield connection


@contextlib.contextmanager
def lane_to(path):
    ours, theirs = socket.socketpair()
    with connected(path) as first, ours:
        send(first, HELLO, 1)
        assert receive(first)[0] == DONE
        with theirs:
            socket.send_fds(first, [struct.pack("IIq", LANE, 0, 0)], [theirs.fileno()])
        yield ours


def test_bits_and_reports_are_those_of_the_simulator_in_the_process(address):
    assert output_of(PROGRAM, NPU_DRIVER=address) == output_of(PROGRAM, NPU_CHIPS=2)


def test_the_server_decides_the_target_unless_another_is_named(address):
    source = "import jax; print([each.device_kind for each in jax.devices('npu')])"
    assert output_of(source, NPU_DRIVER=address, NPU_TARGET="") == "['NPU tiny', 'NPU tiny']\n"
    refused = run_python(source, NPU_DRIVER=address, NPU_TARGET="edge")
    assert "NPU_TARGET is edge, and NPU_DRIVER's chips are tiny" in refused.stderr


def test_only_the_owner_may_open_the_socket(address, path):
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600


def test_another_user_is_turned_away(address, path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(_native.SimulatorError, match=path):
        _driver.open_system(address, TINY)


def test_a_client_cannot_name_the_buffer_of_another(address, path):
    with lane_to(path) as owner, lane_to(path) as other:
        send(owner, ALLOCATE, 0, 0, 8)
        _, (buffer,), _ = receive(owner)
        send(other, READ, buffer, 0, 8)
        assert receive(other)[0] == FAILED
        send(owner, READ, buffer, 0, 8)
        assert receive(owner)[0] == DONE


def test_freed_memory_keeps_nothing_of_its_last_client(address):
    for size in 100, 1 << 20:
        _driver.open_system(address, TINY).allocate(0, 0, size).write(0, b"s" * size)
        assert _driver.open_system(address, TINY).allocate(0, 0, size).read(0, size) == bytes(size)


def test_a_client_that_dies_in_a_launch_frees_its_memory(address):
    system, whole = _driver.open_system(address, TINY), TINY.hbm.bytes
    with started("-c", SPIN, NPU_DRIVER=address):
        with pytest.raises(_native.SimulatorError, match="HBM"):
            system.allocate(0, 0, whole)
        time.sleep(0.2)
    for _ in range(600):  # The server notices in its own time.
        with contextlib.suppress(_native.SimulatorError):
            assert system.allocate(0, 0, whole).read(whole - 1, 1) == b"\0"
            return
        time.sleep(0.1)
    pytest.fail("the memory was never freed")


def test_a_server_that_dies_is_an_error_and_its_socket_can_be_used_again(path):
    serve = "-m", "libnpu.cli", "device", path
    with started(*serve) as server, started("-c", SPIN, NPU_DRIVER=f"unix:{path}") as client:
        time.sleep(0.2)
        server.kill()
        assert "UNAVAILABLE" in client.stdout.read()
        assert client.wait() == 0
    with started(*serve) as server:
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0
    assert not os.path.exists(path)


def test_a_path_that_is_taken_is_left_alone(address, path, tmp_path):
    file = tmp_path / "notes"
    file.write_text("mine")
    for taken, reason in (path, "another server"), (str(file), "not a socket"):
        with pytest.raises(ValueError, match=reason), _server.serving(taken, TINY):
            pass
    assert file.read_text() == "mine"
    assert _driver.target_of(address, load_target("edge")) == TINY


@pytest.mark.parametrize(
    "header",
    [(0x20544547, 0, 0), (LOAD, 2**32 - 1, 0), (LOAD, 0, 2**62), (LOAD, 0, -1), (ALLOCATE, 0, 0)],
)
def test_a_malformed_or_vast_message_is_refused_from_its_header(address, path, header):
    for opened in connected, lane_to:
        with opened(path) as connection:
            connection.sendall(struct.pack("IIq", *header))
            assert receive(connection)[0] == FAILED
    assert _driver.target_of(address, TINY) == TINY
