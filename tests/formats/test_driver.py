"""A driver that was built against version 1 of the header works. Never edit `driver_v1/`."""

import re
import subprocess
from pathlib import Path

from c_drivers import INCLUDE, build_driver

from libnpu.cli import main

FOLDER = Path(__file__).with_name("driver_v1")


def abi_expressions():
    """C for each constant of the frozen header, and for the offset and size of each field."""
    header = re.sub(r"(?s)/\*.*?\*/", "", (FOLDER / "npu_driver.h").read_text())
    yield from re.findall(r"(NPU_\w+) = \d", header)
    for struct, body in re.findall(r"(?s)struct (\w+) \{(.*?)\}", header):
        for declaration in body.split(";")[:-1]:
            field = re.search(r"(\w+)(\)\(|$)", declaration)[1]
            yield f"offsetof({struct}, {field})"
            yield f"sizeof((({struct}*)0)->{field})"


def abi_of(include, folder):
    prints = "".join(f'printf("{each}=%d\\n", (int){each});' for each in abi_expressions())
    source = f"#include <npu_driver.h>\n#include <stdio.h>\nint main(void) {{ {prints} }}"
    command = ["cc", "-I", include, "-x", "c", "-", "-o", folder / "abi"]
    subprocess.run(command, input=source, text=True, check=True)
    return subprocess.check_output(folder / "abi", text=True).splitlines()


def test_no_constant_or_field_has_moved(tmp_path):
    frozen = abi_of(FOLDER, tmp_path)
    assert {"NPU_UNAVAILABLE=14", "offsetof(NpuDriver, map)=152"} <= set(frozen)
    assert abi_of(INCLUDE, tmp_path) == frozen


def test_it_conforms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = build_driver(FOLDER / "driver.c", tmp_path, "-I", FOLDER)
    cases = "memory", "vadd.f32", "send.f32", "recv.f32", "trap"
    assert main(["conform", str(library), *(f"--only={case}" for case in cases)]) == 0
