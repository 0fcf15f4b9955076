"""Show that a change to the compiler leaves the assembly as it was, or just how it does not.

    python tests/support/replay.py record FOLDER tests/ops tests/kernels    # before the change
    python tests/support/replay.py check FOLDER                             # after it

`record` runs pytest, and keeps each program that is compiled, with its target and final listing.
`check` compiles them all again and prints what differs. `accept` also keeps the new listings.
"""

import argparse
import dataclasses
import difflib
import hashlib
import itertools
import json
import sys
from pathlib import Path
from unittest import mock

import jax  # noqa: F401  (It quietens the log of XLA's partitioner.)
import pytest

import npu_compiler
from libnpu._search import simulate
from npu_compiler.options import Pin
from npu_visa import binary, listing
from npu_visa.target import make_target

LINES_SHOWN = 40


def listing_of(compiled):
    return listing.render(binary.decode(compiled))


def record(folder, pytest_arguments):
    folder.mkdir(parents=True, exist_ok=True)
    compile_program = npu_compiler.compile

    def compile_and_keep(module, target, options=None, on_load=None, simulator=None):
        compiled = compile_program(module, target, options, on_load, simulator)
        if isinstance(module, str | bytes | memoryview):
            program = module.encode() if isinstance(module, str) else bytes(module)
            chosen = dataclasses.asdict(options or npu_compiler.Options())
            settings = json.dumps([target.name, target.to_dict(), chosen, bool(simulator)])
            stem = folder / hashlib.sha256(program + settings.encode()).hexdigest()[:12]
            stem.with_suffix(".program").write_bytes(program)
            stem.with_suffix(".json").write_text(settings)
            stem.with_suffix(".visa").write_text(listing_of(compiled))
        return compiled

    with mock.patch.object(npu_compiler, "compile", compile_and_keep):
        return pytest.main(pytest_arguments)


def check(folder, accept):
    paths, changed = sorted(folder.glob("*.visa")), 0
    for path in paths:
        name, keys, options, may_simulate = json.loads(path.with_suffix(".json").read_text())
        program, target = path.with_suffix(".program").read_bytes(), make_target(name, keys)
        options["pins"] = tuple(Pin(*pin) for pin in options.get("pins", ()))
        old = path.read_text()
        chosen, simulator = npu_compiler.Options(**options), simulate if may_simulate else None
        new = listing_of(npu_compiler.compile(program, target, chosen, simulator=simulator))
        if new != old:
            changed += 1
            lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), str(path))
            sys.stdout.writelines(itertools.islice(lines, LINES_SHOWN))
            if accept:
                path.write_text(new)
    print(f"{changed} of {len(paths)} listings changed")
    return int(not paths or (changed > 0 and not accept))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "check", "accept"])
    parser.add_argument("folder", type=Path)
    arguments, for_pytest = parser.parse_known_args()
    if arguments.action == "record":
        return record(arguments.folder, for_pytest)
    with mock.patch.dict("os.environ", NPU_CACHE="off"):
        return check(arguments.folder, accept=arguments.action == "accept")


if __name__ == "__main__":
    sys.exit(main())
